// Stripe.js draws the card's fields in frames of its own, and sends what is typed straight to Stripe.

const form = document.querySelector("#card-form");
const button = form.querySelector("#charge");
const problem = form.querySelector("#problem");

if (window.Stripe) {
  const stripe = Stripe(form.dataset.key);
  const card = stripe.elements().create("card");
  card.mount("#card");
  button.disabled = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    button.disabled = true;
    const { error } = await stripe.confirmCardPayment(form.dataset.clientSecret, { payment_method: { card } });
    // If the payment was made or cancelled elsewhere meanwhile, the order's page says which.
    if (!error || error.code === "payment_intent_unexpected_state") return form.submit();
    problem.textContent = error.type === "card_error" ? `${error.message} Nothing was charged.` : error.message;
    button.disabled = false;
  });
} else {
  problem.textContent = "The card form could not be loaded. Please reload this page.";
}

// The pages work without this script. It saves the visitor some arithmetic and some reloading.

const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD" });
const moments = new Intl.DateTimeFormat(undefined, {
  day: "numeric", month: "short", hour: "numeric", minute: "2-digit", second: "2-digit",
});

function showLocalTimes(region) {
  for (const time of region.querySelectorAll("time")) {
    time.textContent = moments.format(new Date(time.dateTime));
  }
}

// The button shows the total and sends it, and the shop charges no other.
function keepTheTotal({ elements: { quantity, price_cents, buy } }) {
  const update = () => {
    const isWhole = /^\d+$/.test(quantity.value) && quantity.validity.valid;
    buy.value = isWhole ? quantity.value * price_cents.value : "";
    buy.textContent = isWhole ? `Order and pay ${dollars.format(buy.value / 100)}` : "Show the total";
    if (isWhole) {
      quantity.ariaInvalid = null;
      document.querySelector("#problem")?.remove();
    }
  };
  quantity.addEventListener("input", update);
  // After Back, the browser restores what was typed without an `input` event.
  addEventListener("pageshow", () => setTimeout(update));
}

// While money is moving, fetches the page again and replaces only the regions that have changed.
async function stayUpToDate() {
  const regions = new Map([...document.querySelectorAll("[data-live]")].map((it) => [it, it.innerHTML]));
  while (document.querySelector("[data-waiting]")) {
    await new Promise((resolve) => setTimeout(resolve, 2000));
    const html = await fetch(location.href).then((reply) => reply.text()).catch(() => "");
    const page = new DOMParser().parseFromString(html, "text/html");
    for (const [region, old] of regions) {
      const fresh = page.getElementById(region.id)?.innerHTML ?? old;
      if (fresh !== old) replace(region, fresh);
      regions.set(region, fresh);
    }
  }
}

function replace(region, html) {
  const focused = region.contains(document.activeElement) && document.activeElement;
  region.innerHTML = html;
  showLocalTimes(region);
  if (focused) {
    region.tabIndex = -1;
    (document.getElementById(focused.id) ?? region).focus({ preventScroll: true });
  }
}

// Some browsers keep even a `no-store` page in memory for Back, and it may be from before a sign-out.
addEventListener("pageshow", (event) => {
  if (event.persisted && !document.forms.checkout) location.reload();
});

stayUpToDate();
showLocalTimes(document);
if (document.forms.checkout?.elements.quantity) keepTheTotal(document.forms.checkout);

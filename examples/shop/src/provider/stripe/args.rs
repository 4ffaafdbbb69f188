//! Stripe's settings.

use anyhow::{Context, Result, ensure};
use onceflow::http::WebhookSecret;

use super::api::Api;
use crate::args;

// The secrets are checked here and not by clap, which would print a value that it refuses.
#[derive(clap::Args)]
#[group(id = "stripe")]
#[command(next_help_heading = "Stripe")]
pub struct Args {
    /// Take payments through Stripe, with this secret or restricted key
    #[arg(long, value_name = "sk_…", conflicts_with = "provider")]
    #[arg(env = "SHOP_STRIPE_SECRET_KEY", hide_env_values = true)]
    stripe_secret_key: Option<String>,
    /// The key that browsers use
    #[arg(long, value_name = "pk_…", requires = "stripe_secret_key")]
    #[arg(env = "SHOP_STRIPE_PUBLISHABLE_KEY", hide_env_values = true)]
    stripe_publishable_key: Option<String>,
    /// The signing secret of the endpoint that points to /webhooks/stripe
    #[arg(long, value_name = "whsec_…", requires = "stripe_secret_key")]
    #[arg(env = "SHOP_STRIPE_WEBHOOK_SECRET", hide_env_values = true)]
    stripe_webhook_secret: Option<String>,
    /// Where Stripe's API is
    #[arg(long, value_name = "URL", default_value = "https://api.stripe.com", value_parser = args::private_url)]
    stripe_api: String,
    /// Where browsers load Stripe.js from
    #[arg(long, value_name = "URL", default_value = "https://js.stripe.com/v3", value_parser = args::private_url)]
    stripe_js: String,
}

/// A Stripe account's keys and addresses.
#[derive(Clone)]
pub struct Account {
    pub(super) api: Api,
    pub(super) publishable_key: String,
    /// Where browsers load Stripe.js from.
    pub script_url: String,
    pub webhook_secret: WebhookSecret,
}

impl Account {
    /// What a page's Content-Security-Policy has to allow for Stripe.js.
    pub fn content_sources(&self) -> String {
        let (script, api) = (&self.script_url, &self.api.url);
        let stripe_js = "https://js.stripe.com https://*.js.stripe.com";
        format!(
            "script-src 'self' {script} {stripe_js}; connect-src {api}; \
             frame-src {stripe_js} https://hooks.stripe.com"
        )
    }
}

impl Args {
    /// `None` if the shop is not to use Stripe.
    pub fn account(self) -> Result<Option<Account>> {
        if self.stripe_secret_key.is_none() {
            return Ok(None);
        }
        let secret_key = key("secret-key", self.stripe_secret_key, &["sk_", "rk_"])?;
        // This one is shown to every customer, so a secret key must never pass for it.
        let publishable_key = key("publishable-key", self.stripe_publishable_key, &["pk_"])?;
        let webhook_secret = key("webhook-secret", self.stripe_webhook_secret, &["whsec_"])?;
        Ok(Some(Account {
            api: Api {
                url: self.stripe_api,
                secret_key,
                client: args::client()?,
            },
            publishable_key,
            script_url: format!("{}/", self.stripe_js),
            webhook_secret: WebhookSecret::stripe(&webhook_secret)
                .context("cannot use --stripe-webhook-secret")?,
        }))
    }
}

fn key(name: &str, given: Option<String>, prefixes: &[&str]) -> Result<String> {
    let given = given.with_context(|| format!("Stripe also needs --stripe-{name}"))?;
    let key = args::token(&given).with_context(|| format!("cannot use --stripe-{name}"))?;
    ensure!(
        prefixes.iter().any(|prefix| key.starts_with(prefix)),
        "--stripe-{name} must begin with {}",
        prefixes.join(" or ")
    );
    Ok(key)
}

//! The pages in a real browser. With `SCREENSHOTS` set to a folder, pictures of them are saved there.

mod charges;
mod customers;
mod staff;

use browser::Browser;
use serde_json::json;

use crate::support::{STAFF, Site};

/// Ada's browser, on one shop.
pub struct Visit<'a> {
    browser: &'a Browser,
    site: &'a Site,
}

impl std::ops::Deref for Visit<'_> {
    type Target = Browser;

    fn deref(&self) -> &Browser {
        self.browser
    }
}

pub async fn visit(site: &Site, test: impl AsyncFnOnce(&Visit)) {
    Browser::run(async |browser| {
        let cookie = json!({ "name": "customer", "value": site.ada, "url": site.server.url() });
        browser.devtools("Network.setCookie", cookie).await;
        test(&Visit { browser, site }).await;
    })
    .await;
}

/// Lists each word that is split over two lines, and says if the page scrolls sideways.
const LAYOUT_FAULTS: &str = r"(() => {
    const faults = document.documentElement.scrollWidth > innerWidth ? ['too wide'] : [];
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/[\w$.,]+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) faults.push(word[0]);
        }
    }
    return faults;
})()";

impl Visit<'_> {
    pub async fn go(&self, path: &str) {
        self.open(&format!("{}{path}", self.site.server.url()))
            .await;
    }

    /// Clicks once a new page's buttons have begun to take clicks.
    pub async fn click(&self, selector: &str) {
        self.ready(selector).await;
        self.browser.click(selector).await;
    }

    async fn ready(&self, selector: &str) {
        let element = format!("document.querySelector({selector:?})");
        self.until(&format!("{element}?.getAnimations().length === 0"))
            .await;
    }

    /// Clicks twice, with replies so slow that both requests are sent.
    async fn double_click(&self, selector: &str) {
        self.ready(selector).await;
        self.set_latency(1500).await;
        self.eval(&format!(
            "(() => {{ const button = document.querySelector({selector:?});
                sessionStorage.submits = 0;
                button.form.addEventListener('submit', () => sessionStorage.submits++);
                setTimeout(() => {{ button.click(); setTimeout(() => button.click(), 200) }}) }})()"
        ))
        .await;
        let has_left = format!("!document.querySelector({selector:?})");
        self.until(&has_left).await;
        self.set_latency(0).await;
        assert_eq!(self.eval("sessionStorage.submits").await, "2");
    }

    /// Waits until the element has these words.
    pub async fn says(&self, selector: &str, words: &str) {
        let text = format!("document.querySelector({selector:?})?.innerText.replace(/\\s+/g, ' ')");
        self.until(&format!("{text}?.includes({words:?}) ?? false"))
            .await;
    }

    async fn all(&self, selector: &str, property: &str) -> Vec<String> {
        let all = format!("[...document.querySelectorAll({selector:?})].map(it => it.{property})");
        serde_json::from_value(self.eval(&all).await).unwrap()
    }

    /// The links of a list and of all its further pages.
    async fn follow_list(&self, path: &str, links: &str) -> Vec<String> {
        self.go(path).await;
        let mut found = self.all(links, "href").await;
        while let Some(next) = self.all("[rel=next]", "href").await.pop() {
            self.open(&next).await;
            found.extend(self.all(links, "href").await);
        }
        found
    }

    async fn back(&self) {
        self.call("/back", json!({})).await;
    }

    async fn reload(&self) {
        self.call("/refresh", json!({})).await;
    }

    async fn sign_in(&self, name: &str) {
        self.go("/staff").await;
        self.fill("[name=name]", name).await;
        self.fill("[name=token]", STAFF).await;
        self.click("#sign-in").await;
        self.reaches("#to-ship").await;
    }

    /// Checks the page's layout on a phone and on a desktop, and takes a picture of each.
    pub async fn looks_right(&self, name: &str) {
        for (width, suffix) in [(390, "-narrow"), (1000, "")] {
            self.resize(width, 640).await;
            self.picture(&format!("{name}{suffix}")).await;
            assert_eq!(self.eval(LAYOUT_FAULTS).await, json!([]), "{name}{suffix}");
        }
    }
}

//! Drives a headless Chromium over WebDriver. Every method panics if it fails, as a test should.
//!
//! With `SCREENSHOTS` set to a folder, [`Browser::picture`] saves pictures there.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::FutureExt;
use serde_json::{Value, json};

/// WebDriver's code for the Tab key.
pub const TAB: char = '\u{e004}';
/// WebDriver's code for the Enter key.
pub const ENTER: char = '\u{e007}';

const FLAGS: &str = "headless disable-gpu disable-quic no-first-run disable-background-networking \
    disable-component-update disable-sync disable-dev-shm-usage no-proxy-server hide-scrollbars \
    window-size=1000,880";
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// One window.
#[derive(Debug)]
pub struct Browser {
    http: reqwest::Client,
    session: String,
}

/// chromedriver, which is killed when this is dropped.
struct Driver(Child);

impl Driver {
    fn start() -> (Self, String) {
        let mut command = Command::new("chromedriver");
        let child = command.arg("--port=0").stdout(Stdio::piped()).spawn();
        let mut driver = Self(child.expect("chromedriver is installed"));
        let mut lines = BufReader::new(driver.0.stdout.take().unwrap()).lines();
        let port = lines.find_map(|line| {
            let line = line.unwrap();
            let (_, port) = line.split_once("successfully on port ")?;
            Some(port.trim_end_matches('.').to_owned())
        });
        std::thread::spawn(move || lines.count());
        (driver, port.expect("chromedriver starts"))
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Browser {
    /// Starts a browser for `test`, and closes it afterwards even if the test panics.
    pub async fn run(test: impl AsyncFnOnce(&Self)) {
        let (_driver, port) = Driver::start();
        let mut flags = Vec::from_iter(FLAGS.split_whitespace());
        // Chromium refuses to start as root with its sandbox.
        let is_root = tempfile::tempfile().unwrap().metadata().unwrap().uid() == 0;
        flags.extend(is_root.then_some("no-sandbox"));
        let mut browser = Self {
            http: reqwest::Client::builder().no_proxy().build().unwrap(),
            session: format!("http://127.0.0.1:{port}/session"),
        };
        let options = json!({ "alwaysMatch": { "goog:chromeOptions": { "args": flags } } });
        let started = browser.call("", json!({ "capabilities": options })).await;
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        let result = AssertUnwindSafe(test(&browser)).catch_unwind().await;
        // Stopping the driver would leave its browser running.
        _ = browser.http.delete(&browser.session).send().await;
        result.unwrap_or_else(|panic| resume_unwind(panic));
    }

    async fn try_call(&self, path: &str, body: Value) -> Result<Value, Value> {
        let request = self.http.post(format!("{}{path}", self.session));
        let response = request.json(&body).send().await.unwrap();
        let is_success = response.status().is_success();
        let value = response.json::<Value>().await.unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value) }
    }

    /// Sends any WebDriver command.
    pub async fn call(&self, path: &str, body: Value) -> Value {
        let answer = self.try_call(path, body.clone()).await;
        answer.unwrap_or_else(|error| panic!("{path} {body}: {}", error["message"]))
    }

    /// Loads a page.
    pub async fn open(&self, url: &str) {
        self.call("/url", json!({ "url": url })).await;
    }

    /// The value of a JavaScript expression.
    pub async fn eval(&self, expression: &str) -> Value {
        self.call("/execute/sync", script(expression)).await
    }

    /// Waits until a JavaScript expression has a value other than `null` and `false`, and gives it.
    pub async fn until(&self, expression: &str) -> Value {
        let deadline = Instant::now() + LONGEST_WAIT;
        while Instant::now() < deadline {
            // A script fails if the page changes under it.
            match self.try_call("/execute/sync", script(expression)).await {
                Ok(Value::Null | Value::Bool(false)) | Err(_) => {}
                Ok(value) => return value,
            }
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        let page = self.eval("document.body.innerText").await;
        panic!("waited in vain for {expression}, on a page that says {page}");
    }

    /// Waits for a page that has `selector`, and gives its path.
    pub async fn reaches(&self, selector: &str) -> String {
        let path = format!("document.querySelector({selector:?}) && location.pathname");
        self.until(&path).await.as_str().unwrap().to_owned()
    }

    /// Waits for an element, and gives its text with single spaces between the words.
    pub async fn text(&self, selector: &str) -> String {
        let element = format!("document.querySelector({selector:?})");
        let text = format!("{element} && ({element}.innerText ?? {element}.textContent)");
        let text = self.until(&text).await;
        Vec::from_iter(text.as_str().unwrap().split_whitespace()).join(" ")
    }

    async fn element(&self, selector: &str) -> String {
        self.reaches(selector).await;
        let wanted = json!({ "using": "css selector", "value": selector });
        let found = self.call("/element", wanted).await;
        let id = found.as_object().unwrap().values().next().unwrap();
        format!("/element/{}", id.as_str().unwrap())
    }

    /// Waits for an element, and clicks it.
    pub async fn click(&self, selector: &str) {
        let element = self.element(selector).await;
        self.call(&format!("{element}/click"), json!({})).await;
    }

    /// Waits for a field, and replaces its text.
    pub async fn fill(&self, selector: &str, text: &str) {
        let field = self.element(selector).await;
        self.call(&format!("{field}/clear"), json!({})).await;
        self.call(&format!("{field}/value"), json!({ "text": text }))
            .await;
    }

    /// Presses a key for each character, wherever the focus is.
    pub async fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| {
            ["keyDown", "keyUp"].map(|direction| json!({ "type": direction, "value": key }))
        });
        let keyboard = json!({ "type": "key", "id": "keys", "actions": Vec::from_iter(strokes) });
        self.call("/actions", json!({ "actions": [keyboard] }))
            .await;
    }

    /// Holds back every reply from the server for this long.
    pub async fn set_latency(&self, millis: u64) {
        let conditions = json!({ "latency": millis, "throughput": 100_000_000 });
        let conditions = json!({ "network_conditions": conditions });
        self.call("/chromium/network_conditions", conditions).await;
    }

    /// Sends a command of the Chrome DevTools Protocol.
    pub async fn devtools(&self, command: &str, parameters: Value) -> Value {
        let command = json!({ "cmd": command, "params": parameters });
        self.call("/goog/cdp/execute", command).await
    }

    /// Sets the size of the page's viewport, which may be smaller than any window.
    pub async fn resize(&self, width: u64, height: u64) {
        let size =
            json!({ "width": width, "height": height, "deviceScaleFactor": 1, "mobile": false });
        self.devtools("Emulation.setDeviceMetricsOverride", size)
            .await;
    }

    /// Saves the whole page as `name.png`, if pictures are wanted.
    pub async fn picture(&self, name: &str) {
        if let Ok(folder) = std::env::var("SCREENSHOTS") {
            let page = "({ x: 0, y: 0, scale: 1, width: innerWidth, \
                height: document.documentElement.scrollHeight })";
            let whole = json!({ "clip": self.eval(page).await, "captureBeyondViewport": true });
            let picture = self.devtools("Page.captureScreenshot", whole).await;
            let png = BASE64_STANDARD.decode(picture["data"].as_str().unwrap());
            std::fs::write(format!("{folder}/{name}.png"), png.unwrap()).unwrap();
        }
    }
}

fn script(expression: &str) -> Value {
    json!({ "script": format!("return {expression}"), "args": [] })
}

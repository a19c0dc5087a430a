//! Headless Chromium, driven over WebDriver.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use super::{Client, Site, eventually};

const QUIET: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --window-size=1280,1000";

pub struct Browser {
    driver: Child,
    address: SocketAddr,
    session: String,
    /// Its profile and its downloads.
    pub home: Site,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    pub fn start() -> Self {
        let (home, address) =
            (Site::empty(), TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
        let driver = Command::new("chromedriver")
            .arg(format!("--port={}", address.port()))
            .stdout(Stdio::null())
            .spawn()
            .unwrap();
        let mut browser = Self { driver, address, session: String::new(), home };
        eventually("the driver listens", || TcpStream::connect(address).is_ok());
        let mut arguments = Vec::from_iter(QUIET.split_whitespace().map(str::to_owned));
        arguments.push(format!("--user-data-dir={}", browser.home.path("profile").display()));
        // Chromium will not start as root otherwise.
        arguments.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".into()));
        let options = json!({"args": arguments, "prefs": {"download.default_directory": browser.home.path("downloads")}});
        let wishes = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session =
            browser.call("POST", "", json!({"capabilities": {"alwaysMatch": wishes}}))["sessionId"].take();
        browser.session = format!("/{}", session.as_str().unwrap());
        browser
    }

    #[track_caller]
    fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (call, body) = (
            format!("{method} /session{}{path}", self.session),
            if body.is_null() { String::new() } else { body.to_string() },
        );
        let answer = Client::call(self.address, &call, &format!("Host: {}\r\n", self.address), &body);
        assert_eq!(answer.status(), 200, "{call}: {}", answer.text());
        answer.json()["value"].take()
    }

    pub fn visit(&self, url: &str) {
        self.call("POST", "/url", json!({"url": url}));
    }

    pub fn reload(&self) {
        self.call("POST", "/refresh", json!({}));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let params = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call(
            "POST",
            "/goog/cdp/execute",
            json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params}),
        );
    }

    /// Goes to a new tab, and gives the one that it has left.
    pub fn open_tab(&self) -> Value {
        let left = self.call("GET", "/window", Value::Null);
        self.switch_to(&self.call("POST", "/window/new", json!({"type": "tab"}))["handle"]);
        left
    }

    pub fn switch_to(&self, tab: &Value) {
        self.call("POST", "/window", json!({"handle": tab}));
    }

    /// Whether all of an element lies within the window.
    pub fn is_on_screen(&self, selector: &str) -> bool {
        let fits =
            "(box) => box.top >= 0 && box.left >= 0 && box.bottom <= innerHeight && box.right <= innerWidth";
        self.evaluate(&format!("({fits})(document.querySelector({selector:?}).getBoundingClientRect())"))
            == true
    }

    /// The value of a JavaScript expression, once any promise is settled.
    pub fn evaluate(&self, expression: &str) -> Value {
        self.call("POST", "/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until what is shown in an element has all of these.
    #[track_caller]
    pub fn wait_for(&self, selector: &str, parts: &[&str]) {
        eventually(&format!("{selector} shows {parts:?}"), || {
            let element = format!("document.querySelector({selector:?})");
            let text = self.evaluate(&format!("{element}?.checkVisibility() && {element}.innerText"));
            text.as_str().is_some_and(|text| parts.iter().all(|part| text.contains(part)))
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.wait_for(selector, &[]);
        self.click_on(selector);
    }

    #[track_caller]
    fn click_on(&self, selector: &str) {
        let found = self.call("POST", "/element", json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call("POST", &format!("/element/{element}/click"), json!({}));
    }

    /// Chooses the option with this value from a list.
    #[track_caller]
    pub fn select(&self, list: &str, value: &str) {
        self.wait_for(list, &[value]);
        self.click_on(&format!("{list} option[value='{value}']"));
    }

    /// Presses each key, wherever the focus is.
    pub fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        self.call(
            "POST",
            "/actions",
            json!({"actions": [{"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)}]}),
        );
    }

    /// Presses Tab until an element with this text has the focus, and then Enter.
    #[track_caller]
    pub fn choose_by_keyboard(&self, text: &str) {
        let has_focus = || {
            self.evaluate(
                "document.activeElement.matches('a, button, summary') && document.activeElement.innerText",
            )
            .as_str()
            .is_some_and(|own| own.contains(text))
        };
        assert!(
            (0..50).any(|_| {
                self.press(Self::TAB);
                has_focus()
            }),
            "no Tab reaches `{text}`"
        );
        self.press(Self::ENTER);
    }

    /// Script errors, failed requests and breaches of the page's security policy.
    pub fn errors(&self) -> Value {
        self.call("POST", "/se/log", json!({"type": "browser"}))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if !self.session.is_empty() {
            Client::call(
                self.address,
                &format!("DELETE /session{}", self.session),
                &format!("Host: {}\r\n", self.address),
                "",
            );
        }
        _ = self.driver.kill();
        _ = self.driver.wait();
    }
}

//! A headless Chromium, driven through its debugging pipe.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::prelude::*;
use serde_json::{Value, json};

use super::{program, scratch_dir, wait_until};

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    session: Value,
    calls: u64,
    events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub fn open(page: &Path) -> Result<Self, String> {
        Self::at(&format!("file://{}", page.display()))
    }

    pub fn at(url: &str) -> Result<Self, String> {
        let mut browser = Self::start(Command::new("sh"))?;
        browser.go(url);
        Ok(browser)
    }

    /// One that can reach the loopback of the process `pid`, and no other network.
    pub fn beside(pid: &str) -> Result<Self, String> {
        let mut shell = Command::new("nsenter");
        shell.args(["-t", pid, "-n", "sh"]);
        Self::start(shell)
    }

    fn start(mut command: Command) -> Result<Self, String> {
        let profile = scratch_dir();
        command
            .args(["-c", "exec \"$@\" 3<&0 4>&1 </dev/null >/dev/null 2>&1", "sh"])
            .arg(program("chromium")?);
        command.args(["--headless", "--remote-debugging-pipe", "--disable-gpu", "--no-first-run"]);
        command.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
        ]);
        command
            .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
            .arg(format!("--user-data-dir={}", profile.path().display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self {
            process,
            replies,
            session: Value::Null,
            calls: 0,
            events: vec![],
            _profile: profile,
        };
        let target =
            browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        browser.session = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}))["sessionId"].take();
        for domain in ["Runtime", "Log", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        Ok(browser)
    }

    /// Opens a page, and forgets what earlier ones logged and fetched.
    pub fn go(&mut self, url: &str) {
        self.leave(|browser| browser.call("Page.navigate", json!({"url": url})));
    }

    /// The same for the page that a script leads to.
    pub fn leave_by(&mut self, script: &str) {
        self.leave(|browser| browser.eval(script));
    }

    fn leave(&mut self, act: impl FnOnce(&mut Self) -> Value) {
        self.eval("window.isLeft = true");
        self.events.clear();
        act(self);
        wait_until("the page to load", || {
            self.eval("!window.isLeft && document.readyState") == "complete"
        });
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if !self.session.is_null() {
            call["sessionId"] = self.session.clone();
        }
        write!(self.process.stdin.as_mut().unwrap(), "{call}\0").unwrap();
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes).unwrap();
            let mut message: Value =
                serde_json::from_slice(bytes.strip_suffix(&[0]).expect("Chromium has died"))
                    .unwrap();
            if message["id"] == self.calls {
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    pub fn eval(&mut self, script: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": script, "returnByValue": true}))["result"]["value"].take()
    }

    pub fn resize(&mut self, width_px: u32, height_px: u32) {
        self.call(
            "Emulation.setDeviceMetricsOverride",
            json!({"width": width_px, "height": height_px, "deviceScaleFactor": 1, "mobile": false}),
        );
    }

    pub fn press(&mut self, key: &str) {
        self.call("Input.dispatchKeyEvent", json!({"type": "keyDown", "key": key}));
    }

    /// Minimises the window, or brings it back.
    pub fn set_hidden(&mut self, is_hidden: bool) {
        let window = self.call("Browser.getWindowForTarget", json!({}))["windowId"].take();
        let bounds = json!({"windowState": if is_hidden { "minimized" } else { "normal" }});
        self.call("Browser.setWindowBounds", json!({"windowId": window, "bounds": bounds}));
        wait_until("the window to change", || self.eval("document.hidden") == is_hidden);
    }

    /// How many requests have been made for this page, with that for the page itself.
    pub fn requests(&mut self) -> usize {
        // Events are read along with replies.
        self.eval("0");
        let sent =
            self.events.iter().filter(|event| event["method"] == "Network.requestWillBeSent");
        let urls = sent.filter_map(|event| event["params"]["request"]["url"].as_str());
        urls.filter(|url| !url.starts_with("data:")).count()
    }

    /// Prints the page on A4 paper, and counts the sheets.
    pub fn a4_pages(&mut self) -> usize {
        let printed =
            self.call("Page.printToPDF", json!({"paperWidth": 8.27, "paperHeight": 11.69}));
        let pdf = BASE64_STANDARD.decode(printed["data"].as_str().unwrap()).unwrap();
        String::from_utf8_lossy(&pdf).matches("/Type /Page\n").count()
    }

    /// Nothing was logged or thrown, nothing but the page was fetched, and it fits a phone.
    #[track_caller]
    pub fn assert_well_behaved(&mut self) {
        self.resize(360, 740);
        assert_eq!(self.eval("document.documentElement.scrollWidth <= innerWidth"), true);
        let of = |methods: &[&str]| -> Vec<&Value> {
            self.events
                .iter()
                .filter(|event| methods.iter().any(|m| event["method"] == *m))
                .collect()
        };
        assert_eq!(
            of(&["Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"]),
            [&Value::Null; 0]
        );
        assert_eq!(self.requests(), 1);
    }
}

impl Drop for Browser {
    /// It exits when its pipe closes.
    fn drop(&mut self) {
        drop(self.process.stdin.take());
        let _ = self.process.wait();
    }
}

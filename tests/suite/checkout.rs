//! The `payments` example: its three layers, and its page in a browser.

use std::process::{Command, Stdio};

use serde_json::{Value, json};
use test_servers::{Process, Redis, free_port};

use crate::support::{Answer, Call, client, eventually, example, post};

fn pay(shop: &Process, card: &str) -> Call {
    post(shop.port, "/payments")
        .with("authorization", "Bearer demo")
        .json(json!({ "order": 1, "cents": 4200, "card": card }))
}

/// The order's payments, QR codes and charges.
async fn counts(shop: &Process) -> (usize, usize, u64) {
    let request = client().get(format!("http://127.0.0.1:{}/orders/1", shop.port)).bearer_auth("demo");
    let order: Value = request.send().await.unwrap().json().await.unwrap();
    let payments = order["payments"].as_array().unwrap();
    let qr_codes =
        payments.iter().filter(|payment| payment["qr_code"].as_str().is_some_and(|code| code.contains("<svg")));
    (payments.len(), qr_codes.count(), order["charges"].as_u64().unwrap())
}

async fn ten_clicks(key: impl Fn(Call, usize) -> Call) -> Vec<String> {
    let shop = example("payments", &[]);
    let answers = Call::send_all((0..10).map(|click| key(pay(&shop, "good"), click))).await;
    assert!(answers.iter().all(|answer| answer.body == answers[0].body));
    assert_eq!(counts(&shop).await, (1, 1, 1));
    let mut summaries: Vec<String> = answers.iter().map(Answer::summary).collect();
    summaries.sort();
    summaries
}

#[actix_web::test]
async fn ten_clicks_with_one_key_get_one_answer() {
    assert_eq!(ten_clicks(|call, _| call.key("k")).await, [vec!["201"], vec!["201 replayed"; 9]].concat());
}

#[actix_web::test]
async fn ten_clicks_with_ten_keys_or_none_leave_one_payment() {
    let expected = [vec!["200"; 9], vec!["201"]].concat();
    assert_eq!(ten_clicks(Call::key).await, expected);
    assert_eq!(ten_clicks(|call, _| call).await, expected);
}

#[actix_web::test]
async fn the_unique_index_holds_when_the_store_is_wiped() {
    let redis = Redis::start();
    let shop = example("payments", &[("REDIS_URL", redis.url())]);
    let first = pay(&shop, "good").key("k").send().await.is("201");
    redis.run::<()>("FLUSHALL");
    assert_eq!(pay(&shop, "good").key("k").send().await.is("200").body, first.body);
    assert_eq!(counts(&shop).await, (1, 1, 1));
}

#[actix_web::test]
async fn a_declined_payment_is_replayed_and_leaves_room_for_another() {
    let shop = example("payments", &[]);
    let declined = pay(&shop, "declined").key("k").send().await.is("402");
    pay(&shop, "declined").key("k").send().await.replays(&declined);
    pay(&shop, "good").key("new").send().await.is("201");
    assert_eq!(counts(&shop).await, (2, 1, 1));
}

#[actix_web::test]
async fn a_revoked_login_gets_no_replay() {
    let shop = example("payments", &[]);
    pay(&shop, "good").key("k").send().await.is("201");
    post(shop.port, "/logout").with("authorization", "Bearer demo").send().await.is("204");
    pay(&shop, "good").key("k").send().await.is("401");
}

/// Headless Chromium, through WebDriver.
struct Browser {
    driver: Process,
    session: String,
}

impl Browser {
    async fn open(url: &str) -> Self {
        let (mut command, port) = (Command::new("chromedriver"), free_port());
        command.arg(format!("--port={port}")).stdout(Stdio::null());
        let driver = Process::listening(command, port);
        let mut flags = vec![
            "--headless",
            "--window-size=940,720",
            "--disable-background-networking",
            "--disable-component-update",
        ];
        flags.extend(["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
        // The sandbox refuses root, and an unpacked browser lacks its set-uid helper. The page is our own.
        flags.push("--no-sandbox");
        let options = json!({ "capabilities": { "alwaysMatch": { "goog:chromeOptions": { "args": flags } } } });
        let created = post(port, "/session").json(options).send().await.is("200").json();
        let browser = Self { driver, session: format!("/session/{}", created["value"]["sessionId"].as_str().unwrap()) };
        browser.command("url", json!({ "url": url })).await;
        browser.until_idle().await;
        browser
    }

    async fn command(&self, name: &str, body: Value) -> Value {
        post(self.driver.port, &format!("{}/{name}", self.session)).json(body).send().await.is("200").json()["value"]
            .take()
    }

    async fn evaluate(&self, expression: &str) -> Value {
        self.command("execute/sync", json!({ "script": format!("return {expression}"), "args": [] })).await
    }

    async fn until_idle(&self) {
        eventually("the page is idle", async || {
            self.evaluate("document.querySelector('fieldset').disabled").await == false
        })
        .await;
    }

    /// Clicks a button, and gives the log's rows without their first column.
    async fn click(&self, id: &str) -> Vec<String> {
        let found = self.command("element", json!({ "using": "css selector", "value": format!("#{id}") })).await;
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.command(&format!("element/{element}/click"), json!({})).await;
        self.until_idle().await;
        let rows = "[...log.rows].map(row => [...row.cells].slice(1).map(cell => cell.textContent).join(' | '))";
        serde_json::from_value(self.evaluate(rows).await).unwrap()
    }
}

impl Drop for Browser {
    /// Killing the driver alone would leave the browser running.
    fn drop(&mut self) {
        use std::io::{Read, Write};
        if let Ok(mut socket) = std::net::TcpStream::connect(("127.0.0.1", self.driver.port)) {
            let _ = write!(socket, "DELETE {} HTTP/1.1\r\nhost: 127.0.0.1\r\n\r\n", self.session);
            let _ = socket.read(&mut [0; 64]);
        }
    }
}

#[actix_web::test]
async fn no_button_on_the_page_charges_twice() {
    let shop = example("payments", &[]);
    let browser = Browser::open(&format!("http://127.0.0.1:{}", shop.port)).await;
    assert_eq!(browser.click("pay").await, ["201 | payment 1 | 1"]);
    assert_eq!(browser.evaluate("qr.decode().then(() => qr.naturalWidth > 0 && !qr.hidden)").await, true);

    assert!(browser.click("reset").await.is_empty());
    let mut rows = browser.click("ten").await;
    rows.sort();
    assert_eq!(rows, [vec!["201 | payment 2 | 1"], vec!["201 | payment 2, replayed | 1"; 9]].concat());

    browser.click("reset").await;
    let rows = browser.click("lose").await;
    assert!(
        rows[0].starts_with("none | lost") && rows[1].starts_with("201 | payment 3") && rows[1].ends_with("| 1"),
        "{rows:?}"
    );
    assert_eq!(browser.click("tamper").await[2..], ["201 | payment 3, replayed | 1", "422 | key_reused | 1"]);
}

//! Requests and answers.

use std::time::Duration;

use actix_web::rt::task::JoinHandle;
use actix_web::web::Bytes;
use futures_util::future::join_all;
use reqwest::header::{HeaderMap, HeaderName};
use reqwest::{Client, Response};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::eventually;

#[derive(Clone)]
pub struct Call {
    port: u16,
    path: String,
    headers: HeaderMap,
    body: Bytes,
    client: Option<Client>,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub fn client() -> Client {
    Client::builder().no_proxy().build().unwrap()
}

/// A request of the user `one`, on a connection of its own.
pub fn post(port: u16, path: &str) -> Call {
    Call { port, path: path.into(), headers: HeaderMap::new(), body: Bytes::new(), client: None }.with("x-user", "one")
}

impl Call {
    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.without(name).and(name, value)
    }

    pub fn and(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.append(name.parse::<HeaderName>().unwrap(), value.to_string().into_bytes().try_into().unwrap());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.headers.remove(name);
        self
    }

    pub fn key(self, key: impl ToString) -> Self {
        self.with("idempotency-key", key)
    }

    /// The steps of the test server's handler, apart by `;`.
    pub fn doing(self, steps: &str) -> Self {
        self.with("x-do", steps)
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn json(self, body: impl ToString) -> Self {
        self.with("content-type", "application/json").body(body.to_string())
    }

    pub fn through(self, client: &Client) -> Self {
        Self { client: Some(client.clone()), ..self }
    }

    pub async fn head(&self) -> reqwest::Result<Response> {
        let client = self.client.clone().unwrap_or_else(client);
        let request = client.post(format!("http://127.0.0.1:{}{}", self.port, self.path));
        request.headers(self.headers.clone()).body(self.body.clone()).timeout(Duration::from_secs(60)).send().await
    }

    pub async fn try_send(&self) -> reqwest::Result<Answer> {
        let response = self.head().await?;
        Ok(Answer {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            body: response.bytes().await?,
        })
    }

    pub async fn send(&self) -> Answer {
        self.try_send().await.unwrap()
    }

    pub fn spawn(self) -> JoinHandle<reqwest::Result<Answer>> {
        actix_web::rt::spawn(async move { self.try_send().await })
    }

    pub async fn send_all(calls: impl IntoIterator<Item = Self>) -> Vec<Answer> {
        join_all(calls.into_iter().map(async |call| call.send().await)).await
    }

    /// Retries for as long as the answer invites it.
    pub async fn settled(&self) -> Answer {
        let mut answer = None;
        eventually("the answer is final", async || !answer.insert(self.send().await).invites_retry()).await;
        answer.unwrap()
    }

    /// Sends the head with `framing`, and the body as it is. Dropping the socket resets it.
    pub async fn raw(&self, framing: &str) -> TcpStream {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).await.unwrap();
        socket.set_zero_linger().unwrap();
        let headers: String =
            self.headers.iter().map(|(name, value)| format!("{name}: {}\r\n", value.to_str().unwrap())).collect();
        let head = format!("POST {} HTTP/1.1\r\nhost: test\r\n{headers}{framing}\r\n\r\n", self.path);
        socket.write_all(&[head.as_bytes(), &self.body].concat()).await.unwrap();
        socket
    }
}

impl Answer {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    /// Such as `201`, `201 replayed` or `409 in_progress`.
    pub fn summary(&self) -> String {
        match self.json()["code"].as_str() {
            _ if self.header("idempotent-replayed") == Some("true") => format!("{} replayed", self.status),
            Some(code) => format!("{} {code}", self.status),
            None => self.status.to_string(),
        }
    }

    pub fn invites_retry(&self) -> bool {
        self.headers.contains_key("retry-after")
    }

    #[track_caller]
    pub fn is(self, summary: &str) -> Self {
        assert_eq!(self.summary(), summary, "{:.300}", String::from_utf8_lossy(&self.body));
        self
    }

    #[track_caller]
    pub fn replays(self, first: &Self) -> Self {
        assert!(self.clone().is(&format!("{} replayed", first.status)).body == first.body, "the bodies differ");
        self
    }
}

//! The same server, in axum.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::routing::post;
use axum::{Extension, Json, Router};
use idempotent_runtime::axum::{Idempotency, idempotent};
use idempotent_runtime::{Attempt, Store};
use serde_json::Value;

use crate::work::{Body, Journal, Reply, classify, work};

/// The text of the handler's error.
#[derive(Clone)]
struct Failure(String);

fn header<T: FromStr>(headers: &HeaderMap, name: &str) -> Option<T> {
    headers.get(name)?.to_str().ok()?.parse().ok()
}

async fn respond(journal: &Journal, headers: &HeaderMap, attempt: &Attempt) -> Response {
    let Reply { status, headers, body } =
        work(journal, attempt, header(headers, "x-status"), header(headers, "x-do")).await;
    let (status, headers) = (StatusCode::from_u16(status).unwrap(), AppendHeaders(headers));
    match body {
        Body::Whole(text) => (status, headers, axum::body::Body::from(text)).into_response(),
        Body::Stream(chunks) => (status, headers, axum::body::Body::from_stream(chunks)).into_response(),
        Body::Error(text) => (status, Extension(Failure(text.clone())), text).into_response(),
    }
}

macro_rules! define {
    ($($path:literal $name:ident($($arguments:tt)*) [$($options:tt)*])*) => {
        fn all_routes() -> Router<Arc<Journal>> {
            $(
                #[idempotent($($options)*)]
                async fn $name(journal: State<Arc<Journal>>, headers: HeaderMap, attempt: Attempt, $($arguments)*) -> Response {
                    respond(&journal, &headers, &attempt).await
                }
            )*
            Router::new()$(.route($path, post($name)))*
        }
    };
}

routes!(define);

/// Drops the handler's future after `x-timeout` milliseconds.
async fn time_limit(request: Request, next: Next) -> Result<Response, StatusCode> {
    let limit = header(request.headers(), "x-timeout").map_or(Duration::MAX, Duration::from_millis);
    tokio::time::timeout(limit, next.run(request)).await.map_err(|_| StatusCode::GATEWAY_TIMEOUT)
}

pub async fn serve(port: u16, journal: Journal, store: impl Store) -> std::io::Result<()> {
    let idempotency = crate::with_secrets(Idempotency::builder(store))
        .user(|request| header::<String>(&request.headers, "x-user"))
        .classify(|response| classify(&response.extensions().get::<Failure>()?.0))
        .build();
    let shutdown = idempotency.drain_on_signal();
    let app = all_routes().with_state(Arc::new(journal)).layer(from_fn(time_limit)).layer(Extension(idempotency));
    let socket = tokio::net::TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    socket.bind(([127, 0, 0, 1], port).into())?;
    axum::serve(socket.listen(2048)?, app).with_graceful_shutdown(shutdown).await
}

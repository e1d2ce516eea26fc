//! The server, in actix-web.

use std::str::FromStr;
use std::time::Duration;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::{ErrorGatewayTimeout, InternalError};
use actix_web::http::StatusCode;
use actix_web::middleware::{Next, from_fn};
use actix_web::web::{Bytes, Data, Json, Path, PayloadConfig, ServiceConfig, post};
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, Result};
use idempotent_runtime::{Attempt, Idempotency, Store, idempotent};
use serde_json::Value;

use crate::payment;
use crate::work::{Body, Journal, Reply, classify, work};

pub fn header<T: FromStr>(request: &HttpRequest, name: &str) -> Option<T> {
    request.headers().get(name)?.to_str().ok()?.parse().ok()
}

async fn respond(request: &HttpRequest, attempt: &Attempt) -> Result<HttpResponse> {
    let journal = request.app_data::<Data<Journal>>().unwrap();
    let Reply { status, headers, body } =
        work(journal, attempt, header(request, "x-status"), header(request, "x-do")).await;
    let status = StatusCode::from_u16(status).unwrap();
    let mut response = HttpResponse::build(status);
    headers.into_iter().for_each(|header| _ = response.append_header(header));
    match body {
        Body::Whole(text) => Ok(response.body(text)),
        Body::Stream(chunks) => Ok(response.streaming(chunks)),
        Body::Error(text) => Err(InternalError::new(text, status).into()),
    }
}

macro_rules! define {
    ($($path:literal $name:ident($($arguments:tt)*) [$($options:tt)*])*) => {
        fn all_routes(config: &mut ServiceConfig) {
            $(
                #[idempotent($($options)*)]
                async fn $name(request: HttpRequest, attempt: Attempt, $($arguments)*) -> Result<HttpResponse> {
                    respond(&request, &attempt).await
                }
                config.route($path, post().to($name));
            )*
        }
    };
}

routes!(define);

/// Drops the handler's future after `x-timeout` milliseconds.
async fn time_limit(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>> {
    match header(request.request(), "x-timeout") {
        Some(millis) => tokio::time::timeout(Duration::from_millis(millis), next.call(request))
            .await
            .map_err(ErrorGatewayTimeout)?,
        None => next.call(request).await,
    }
}

pub async fn serve(port: u16, journal: Journal, store: impl Store) -> std::io::Result<()> {
    let idempotency = crate::with_secrets(Idempotency::builder(store))
        .user(|request| header::<String>(request, "x-user"))
        .classify(|response| classify(&response.error()?.to_string()))
        .build();
    let (shutdown, journal) = (idempotency.drain_on_signal(), Data::new(journal));
    let app = move || {
        App::new()
            .app_data(idempotency.clone())
            .app_data(journal.clone())
            .wrap(from_fn(time_limit))
            .app_data(PayloadConfig::new(2 << 20))
            .configure(all_routes)
            .route("/payments/{order}", post().to(payment::pay))
    };
    let server = HttpServer::new(app)
        .workers(1)
        .shutdown_signal(shutdown)
        .shutdown_timeout(1)
        .client_request_timeout(Duration::ZERO);
    server.bind(("127.0.0.1", port))?.run().await
}

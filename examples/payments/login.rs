//! Login by middleware. It runs before the attribute, so a revoked login gets no replay.

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::ErrorUnauthorized;
use actix_web::middleware::Next;
use actix_web::web::{Data, ReqData};
use actix_web::{HttpMessage, HttpResponse, Result, post};

use crate::ledger::Ledger;

#[derive(Clone)]
pub struct Login {
    pub user_id: i64,
}

pub async fn require(
    ledger: Data<Ledger>,
    req: ServiceRequest,
    next: Next<impl MessageBody>,
) -> Result<ServiceResponse<impl MessageBody>> {
    let token = req.headers().get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    let user_id = ledger.user_of(token.unwrap_or_default()).await?.ok_or_else(|| ErrorUnauthorized("log in first"))?;
    req.extensions_mut().insert(Login { user_id });
    next.call(req).await
}

#[post("/logout")]
pub async fn log_out(login: ReqData<Login>, ledger: Data<Ledger>) -> Result<HttpResponse> {
    ledger.end_sessions(login.user_id).await?;
    Ok(HttpResponse::NoContent().finish())
}

//! The handler to copy. It has three layers of defence against a second charge:
//!
//! 1. The key: a retry gets the first answer, or finishes the steps that the first try left.
//! 2. The lock: requests with different keys take turns on the order, also while a charge is in doubt.
//! 3. The ledger's unique index: it holds once the order is paid, and when the store is lost.

use std::time::Duration;

use actix_web::error::{ErrorBadRequest, ErrorNotFound};
use actix_web::http::StatusCode;
use actix_web::web::{Data, Json, ReqData};
use actix_web::{Responder, Result, post};
use idempotent_runtime::{Steps, idempotent};
use serde::Deserialize;

use crate::bank::{Bank, Verdict};
use crate::ledger::{Ledger, PaymentPending, State};
use crate::login::Login;

/// Each write to the ledger names its row, so repeating it is always harmless.
const FOREVER: Duration = Duration::MAX;

#[derive(Deserialize)]
struct Checkout {
    order: String,
    cents: i64,
    card: String,
}

// The key is `required`, because only a retry with that key can finish a payment.
#[post("/payments")]
#[idempotent(ttl = "24h", scope = "user", required, lock = ("order", checkout.order))]
pub async fn pay(
    checkout: Json<Checkout>,
    login: ReqData<Login>,
    ledger: Data<Ledger>,
    bank: Data<Bank>,
    mut steps: Steps,
) -> Result<impl Responder> {
    // A retry gets the order as the first run saw it, and so passes the same checks.
    let order = steps.read("order", || ledger.order(&checkout.order, login.user_id)).await?;
    let order = order.ok_or_else(|| ErrorNotFound("no such order"))?;
    if checkout.cents != order.cents {
        return Err(ErrorBadRequest("the amount is not the order's"));
    }

    // The step's key is the payment's id, so a retry finds its own row even if the store is lost.
    let payment = steps
        .run("open", |key| ledger.open_payment(key, &order))
        .repeatable(FOREVER)
        .failed_if(|error| error.as_error::<PaymentPending>().is_some())
        .await?;
    match payment.state {
        State::Paid => return Ok((Json(payment), StatusCode::OK)),
        State::Declined => return Ok((Json(payment), StatusCode::PAYMENT_REQUIRED)),
        State::Pending => {}
    }

    let verdict = steps
        .run("charge", |key| bank.charge(key, &order, &checkout.card))
        .recover(|key| bank.find(key))
        .repeatable(Bank::KEY_MEMORY)
        .await?;

    match verdict {
        Verdict::Charged { receipt } => {
            let paid = steps.run("mark paid", |_| ledger.mark_paid(&payment, &receipt)).repeatable(FOREVER).await?;
            Ok((Json(paid), StatusCode::CREATED))
        }
        Verdict::Declined => {
            let declined = steps.run("mark declined", |_| ledger.mark_declined(&payment)).repeatable(FOREVER).await?;
            Ok((Json(declined), StatusCode::PAYMENT_REQUIRED))
        }
    }
}

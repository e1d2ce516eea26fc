//! The simulated payment: a read and three steps, behind each front end.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use actix_web::http::StatusCode;
use actix_web::web::{Data, Path, ServiceConfig, post};
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use idempotent_runtime::{Idempotency, OnceError, Steps, idempotent};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use super::network::{LEASE, Process};
use super::provider::Kind::{self, Askable, Deduplicating, Silent};
use super::provider::{Failure, Provider, Verdict};
use super::sabotage::Sabotage;
use super::transaction::Booking;

pub const STEPS: [&str; 3] = ["charge", "book", "ship"];
const PROVIDER_MEMORY: Duration = Duration::from_secs(3600);

/// The release that a server runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    Original,
    /// It has another name for the second step.
    Renamed,
}

#[derive(Default)]
pub struct Shop {
    pub provider: Rc<Provider>,
    /// The prices with which each order's later steps were sent.
    pub prices: RefCell<BTreeMap<String, Vec<u64>>>,
}

/// A step's value. A long one goes to a page.
#[derive(Serialize, Deserialize)]
pub struct Value(Verdict, String);

impl Value {
    pub fn of(verdict: Verdict, is_long: bool) -> Self {
        Self(verdict, ".".repeat(if is_long { 4500 } else { 0 }))
    }
}

type Context = (HttpRequest, Data<Shop>, Data<Process>, Data<Release>);
/// `None` books in a transaction.
type Plan = [Option<Kind>; 3];

pub fn routes(app: &mut ServiceConfig) {
    app.route("/keyed/{plan}", post().to(keyed)).route("/locked/{plan}", post().to(locked));
    app.route("/rivals/{plan}", post().to(rivals)).route("/once/{plan}", post().to(once));
}

#[idempotent(lease = "1s", key = plan, scope = "global", namespace = "keyed")]
async fn keyed(plan: Path<String>, context: Context, steps: Steps) -> HttpResponse {
    respond(pay(&plan, &context, steps).await)
}

#[idempotent(lease = "1s", key = plan, scope = "global", namespace = "locked", lock = plan, wait = "500ms", timeout = "3s")]
async fn locked(plan: Path<String>, context: Context, steps: Steps) -> HttpResponse {
    respond(pay(&plan, &context, steps).await)
}

/// Each client has a key of its own, so only the lock keeps them from paying twice.
#[idempotent(lease = "1s", scope = "global", lock = ("rivals", plan))]
async fn rivals(plan: Path<String>, context: Context, mut steps: Steps) -> HttpResponse {
    let is_paid = async || Ok::<_, u16>(context.1.provider.effects.borrow().contains_key(&purpose(&context, "ship")));
    match steps.read("is paid", is_paid).await {
        Ok(false) => respond(pay(&plan, &context, steps).await),
        _ => HttpResponse::Ok().finish(),
    }
}

/// Its call is dropped when the client leaves, and is now and then left unpolled.
async fn once(plan: Path<String>, context: Context) -> HttpResponse {
    let (idempotency, network) = (context.0.app_data::<Idempotency>().unwrap(), &context.2.network);
    let call = idempotency.once("payments", &plan).global().lease(LEASE).lock("once").timeout(5 * LEASE);
    let mut call = pin!(futures_util::FutureExt::catch_unwind(std::panic::AssertUnwindSafe(
        call.steps(|steps| pay(&plan, &context, steps))
    )));
    let result = loop {
        match timeout(network.up_to(1000), &mut call).await {
            Ok(result) => break result.unwrap_or(Err(OnceError::Failed(500))),
            Err(_) if network.fault(20) => sleep(network.up_to(3000)).await,
            Err(_) => {}
        }
    };
    match result {
        Ok(receipts) => respond(Ok(receipts)),
        Err(OnceError::Failed(status)) => respond(Err(status)),
        Err(OnceError::Rejected(rejection)) => rejection.error_response(),
    }
}

fn respond(result: Result<Vec<usize>, u16>) -> HttpResponse {
    match result {
        Ok(receipts) => HttpResponse::Created().json(receipts),
        Err(status) => HttpResponse::new(StatusCode::from_u16(status).unwrap()),
    }
}

fn purpose((request, ..): &Context, step: &str) -> String {
    format!("{} {step}", request.path())
}

/// A letter for each step: askable, deduplicating, silent, or a transaction.
fn plan_of(name: &str) -> Plan {
    let kinds = [(b'a', Askable), (b'd', Deduplicating), (b's', Silent)];
    [0, 1, 2].map(|step| kinds.iter().find(|(letter, _)| *letter == name.as_bytes()[step]).map(|(_, kind)| *kind))
}

async fn pay(plan: &str, context: &Context, mut steps: Steps) -> Result<Vec<usize>, u16> {
    let (request, shop, process, release) = context;
    let (network, provider, mut receipts) = (&process.network, &shop.provider, Vec::new());
    let price = async || Ok::<_, u16>(network.start.elapsed().as_secs());
    let price =
        if network.sabotage == Some(Sabotage::Reading) { price().await } else { steps.read("price", price).await }?;
    let lag = if network.sabotage == Some(Sabotage::WaitAfterNotFound) { Duration::ZERO } else { LEASE };

    for (step, kind) in STEPS.into_iter().zip(plan_of(plan)) {
        // The code between two steps can be slow, and can fail.
        sleep(network.up_to(if network.mishap(20) { 2500 } else { 10 })).await;
        process.running().await;
        if network.mishap(8) {
            return Err(500);
        } else if network.fault(2) {
            // A panic that prints nothing.
            std::panic::resume_unwind(Box::new(()));
        }

        let name = if step == "book" && ***release == Release::Renamed { "record" } else { step };
        let value = |verdict| Value::of(verdict, network.below(4) == 0);
        let Some(kind) = kind else {
            let book = async || Ok::<_, u16>((Booking::new(process, purpose(context, step)), value(Verdict::Done(0))));
            steps.transaction_with(name, book).await?;
            continue;
        };
        let act = async |key| {
            // Only the steps after the charge are sure to belong to the round that stands.
            if step != "charge" {
                shop.prices.borrow_mut().entry(request.path().into()).or_default().push(price);
            }
            provider.act(process, kind, key, purpose(context, step), step == "charge").await.map(value)
        };
        let step = steps.run(name, act).failed_if(|failure| *failure == Failure::Refused);
        let result = match kind {
            Askable => step.recover(async |key| Ok(provider.find(process, key).await?.map(value))).lag(lag).await,
            Deduplicating => step.repeatable(PROVIDER_MEMORY).await,
            Silent => step.await,
        };
        match result {
            Ok(Value(Verdict::Done(receipt), _)) => receipts.push(receipt),
            Ok(Value(Verdict::Declined, _)) if network.mishap(30) => return Err(500),
            // A careless handler takes a time-out for a decline.
            Err(Failure::TimedOut) if !network.mishap(30) => return Err(502),
            Err(Failure::Refused) => return Err(502),
            Ok(Value(Verdict::Declined, _)) | Err(Failure::TimedOut) => {
                steps.start_over();
                return Err(402);
            }
        }
    }
    Ok(receipts)
}

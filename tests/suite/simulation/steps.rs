//! Payments of three steps: each effect happens exactly once, and every payment finishes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::test::TestRequest;
use actix_web::web::{Data, Path, ServiceConfig, post};
use futures_util::future::{join, join_all};
use idempotent_runtime::{Steps, idempotent};
use tokio::time::{sleep, sleep_until};

use super::history::{Seen, ensure};
use super::network::{FAULTY_PERIOD, LEASE, Network, Process, Sabotage};
use super::on_virtual_time;
use super::provider::{Failure, Kind, Provider, Verdict};
use super::servers::{Server, Servers};
use crate::support::size;

const ORDERS: [&str; 4] = ["/askable/1", "/askable/2", "/deduplicating/1", "/locked/1"];
const STEPS: [&str; 3] = ["charge", "book", "ship"];
const PROVIDER_MEMORY: Duration = Duration::from_secs(3600);

/// The release that a server runs.
#[derive(Clone, Copy, PartialEq)]
enum Release {
    Original,
    /// It has another name for the second step.
    Renamed,
}

struct Simulation {
    network: Arc<Network>,
    provider: Rc<Provider>,
    answers: RefCell<BTreeMap<&'static str, Vec<Seen>>>,
    has_renamed: Cell<bool>,
}

type Context = (Data<Simulation>, Data<Process>, Data<Release>);

#[idempotent(lease = "1s", key = order, scope = "global", namespace = "askable")]
async fn askable(order: Path<u8>, context: Context, steps: Steps) -> HttpResponse {
    pay(&format!("/askable/{order}"), [Kind::Askable; 3], context, steps).await
}

#[idempotent(lease = "1s", key = order, scope = "global", namespace = "deduplicating")]
async fn deduplicating(order: Path<u8>, context: Context, steps: Steps) -> HttpResponse {
    pay(&format!("/deduplicating/{order}"), [Kind::Deduplicating; 3], context, steps).await
}

#[idempotent(lease = "1s", key = order, scope = "global", namespace = "locked", lock = order, wait = "500ms", timeout = "3s")]
async fn locked(order: Path<u8>, context: Context, steps: Steps) -> HttpResponse {
    pay(&format!("/locked/{order}"), [Kind::Deduplicating, Kind::Askable, Kind::Askable], context, steps).await
}

async fn pay(order: &str, kinds: [Kind; 3], (simulation, process, release): Context, mut steps: Steps) -> HttpResponse {
    let (network, provider, mut receipts) = (&simulation.network, &simulation.provider, Vec::new());
    for (step, kind) in STEPS.into_iter().zip(kinds) {
        // The code between two steps can be slow, and can fail.
        sleep(network.up_to(if network.mishap(20) { 2500 } else { 10 })).await;
        process.running().await;
        if network.mishap(8) {
            return HttpResponse::InternalServerError().finish();
        } else if network.fault(2) {
            // A panic that prints nothing.
            std::panic::resume_unwind(Box::new(()));
        }

        let name = if step == "book" && **release == Release::Renamed { "record" } else { step };
        let act = |key| provider.act(&process, kind, key, format!("{order} {step}"), step == "charge");
        let step = steps.run(name, act).failed_if(|failure| *failure == Failure::Refused);
        let verdict = match kind {
            Kind::Askable => step.recover(|key| provider.find(&process, key)).lag(LEASE).await,
            Kind::Deduplicating => step.repeatable(PROVIDER_MEMORY).await,
        };
        match verdict {
            Ok(Verdict::Done(receipt)) => receipts.push(receipt),
            Ok(Verdict::Declined) if network.mishap(30) => return HttpResponse::InternalServerError().finish(),
            Ok(Verdict::Declined) => {
                steps.start_over();
                return HttpResponse::PaymentRequired().finish();
            }
            // A careless handler takes a time-out for a decline.
            Err(Failure::TimedOut) if network.mishap(30) => {
                steps.start_over();
                return HttpResponse::PaymentRequired().finish();
            }
            Err(_) => return HttpResponse::BadGateway().finish(),
        }
    }
    HttpResponse::Created().json(receipts)
}

impl Simulation {
    fn deploy(this: &Data<Self>, release: Release, app: &mut ServiceConfig) {
        app.app_data(this.clone()).app_data(Data::new(release)).route("/askable/{order}", post().to(askable));
        app.route("/deduplicating/{order}", post().to(deduplicating)).route("/locked/{order}", post().to(locked));
    }

    /// Says whether the order is paid.
    async fn request(&self, server: &Server, order: &'static str, patience: Duration) -> bool {
        let Some(seen) = server.request(TestRequest::post().uri(order), patience).await else { return false };
        let is_paid = seen.status == 201;
        self.answers.borrow_mut().entry(order).or_default().push(seen);
        is_paid
    }

    async fn run(this: &Data<Self>, may_rename: bool) -> Result<(), &'static str> {
        let network = &this.network;
        let deploy = |app: &mut ServiceConfig| {
            let renames = may_rename && network.fault(40);
            this.has_renamed.set(this.has_renamed.get() || renames);
            Self::deploy(this, if renames { Release::Renamed } else { Release::Original }, app);
        };
        let servers = Servers::boot(network, deploy).await;
        let clients = join_all(ORDERS.into_iter().chain(ORDERS).map(async |order| {
            let mut is_paid = false;
            while !is_paid && network.start.elapsed() < FAULTY_PERIOD {
                sleep(network.up_to(1500)).await;
                is_paid = this.request(&servers.any(), order, network.up_to(8000)).await;
            }
        }));
        join(clients, servers.suffer()).await;

        // One of the two releases has the names of what is recorded. A decline that is recovered takes one retry more.
        sleep_until(network.start + 2 * FAULTY_PERIOD).await;
        for release in [Release::Original, Release::Original, Release::Renamed] {
            let server = Server::boot(network, |app| Self::deploy(this, release, app)).await;
            if release == Release::Original || this.has_renamed.get() {
                join_all(ORDERS.map(|order| this.request(&server, order, Duration::from_secs(60)))).await;
            }
        }
        servers.ensure_idle().await?;
        this.check()
    }

    fn check(&self) -> Result<(), &'static str> {
        let effects = self.provider.effects.borrow();
        ensure(effects.values().all(|numbers| numbers.len() == 1), "an effect happened twice")?;
        for (order, answers) in self.answers.borrow().iter() {
            ensure(answers.last().is_some_and(|last| last.status == 201), "a payment never finishes")?;
            let receipts = STEPS.map(|step| effects.get(&format!("{order} {step}")).map(|numbers| numbers[0]));
            let truth = serde_json::to_string(&receipts).unwrap();
            ensure(answers.iter().all(|seen| seen.status != 201 || seen.body == truth), "an answer is not the truth")?;
            let is_unknown = answers.iter().any(|seen| seen.body.contains("outcome_unknown"));
            ensure(!is_unknown || self.has_renamed.get(), "an outcome is unknown without a renamed step")?;
        }
        Ok(())
    }
}

/// In one seed of three, some servers run the release that renames a step.
fn simulate(seed: u64, sabotage: Option<Sabotage>) -> (Result<(), &'static str>, BTreeMap<&'static str, Vec<Seen>>) {
    on_virtual_time(async {
        let (provider, answers, has_renamed) = Default::default();
        let simulation =
            Data::new(Simulation { network: Network::new(seed, sabotage), provider, answers, has_renamed });
        (Simulation::run(&simulation, seed.is_multiple_of(3)).await, simulation.answers.take())
    })
}

#[test]
fn no_seed_repeats_a_step_or_strands_a_payment() {
    let mut statuses = BTreeMap::<u16, usize>::new();
    for seed in 0..size("SEEDS", 300) as u64 {
        let (verdict, answers) = simulate(seed, None);
        assert_eq!(verdict, Ok(()), "seed {seed}: {answers:#?}");
        answers.values().flatten().for_each(|seen| *statuses.entry(seen.status).or_default() += 1);
    }
    println!("answers by status: {statuses:?}");
    assert!([201, 402, 409, 500, 502, 503, 504].iter().all(|status| statuses.contains_key(status)));
}

#[test]
fn a_seed_always_gives_the_same_answers() {
    for seed in 0..10 {
        assert_eq!(simulate(seed, None), simulate(seed, None));
    }
}

#[test]
fn the_loss_of_each_safeguard_repeats_an_effect() {
    for sabotage in [Sabotage::OwnerCheck, Sabotage::WaitAfterNotFound, Sabotage::KeepingSteps] {
        let caught = (0..1000).find(|&seed| simulate(seed, Some(sabotage)).0 == Err("an effect happened twice"));
        println!("{sabotage:?}: seed {caught:?}");
        assert!(caught.is_some(), "{sabotage:?}");
    }
}

//! Help for your own tests of handlers that take [`Steps`] or [`Attempt`].

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::engine::{Engine, Run, Settings};
use crate::handler::probe::{PROBE, Point, Probe};
use crate::{Attempt, MemoryStore, Steps};

/// `Steps` for calling a function with no server. They simply run, as for a request with no key.
///
/// # Panics
///
/// Where a handler would be stopped as `misconfigured`, a step panics: at a name that is used twice,
/// and at `transaction`, which needs a store. So does a step whose value does not come back from JSON.
pub fn steps() -> Steps {
    alone(Steps::new)
}

/// An `Attempt` for calling a function with no server. It is that of a request with no key.
pub fn attempt() -> Attempt {
    alone(Attempt::new)
}

fn alone<T>(handle: impl FnOnce(Arc<Run>) -> Result<T, crate::Rejection>) -> T {
    let run = Run::new(Engine::new(Box::new(MemoryStore::new()), Settings::default()));
    let handle = handle(Arc::clone(&run)).expect("a new run has given out no handle");
    run.begin_alone();
    handle
}

/// Calls `test` once for each point before, inside and after each of a handler's steps, and a last
/// time with no crash.
///
/// Each call sets up a fresh application, sends its request through [`Crash::and_retry`], and counts
/// the effects. It works on any store, and takes no real time.
///
/// ```
/// use std::sync::Mutex;
///
/// use actix_web::{App, Responder, Result, test, web::{Data, post}};
/// use idempotent_runtime::{Idempotency, MemoryStore, Steps, Uuid, idempotent, testing};
///
/// type Charges = Mutex<Vec<Uuid>>;
///
/// #[idempotent(scope = "global")]
/// async fn pay(charges: Data<Charges>, mut steps: Steps) -> Result<impl Responder> {
///     let charge = async |key| Ok::<_, actix_web::Error>(charges.lock().unwrap().push(key));
///     let find = async |key| Ok(charges.lock().unwrap().contains(&key).then_some(()));
///     steps.run("charge", charge).recover(find).await?;
///     Ok("paid")
/// }
///
/// actix_web::rt::System::new().block_on(testing::crash_at_each_step(async |crash| {
///     let (idempotency, charges) = (Idempotency::builder(MemoryStore::new()).build(), Data::new(Charges::default()));
///     let app = App::new().app_data(idempotency).app_data(charges.clone()).route("/", post().to(pay));
///     let app = test::init_service(app).await;
///     let request = || test::TestRequest::post().insert_header(("Idempotency-Key", "k")).to_request();
///
///     let response = crash.and_retry(async || test::call_service(&app, request()).await).await;
///     assert_eq!((response.status().as_u16(), charges.lock().unwrap().len()), (200, 1), "{crash}");
/// }));
/// ```
///
/// # Panics
///
/// If the request meets no step, as when it has no key, or if a value does not come back from JSON as it went in.
pub async fn crash_at_each_step(mut test: impl AsyncFnMut(Crash)) {
    for point in 0.. {
        let crash = Crash(Arc::new(Mutex::new(Plan { points_to_pass: point, ..Plan::default() })));
        test(Crash(Arc::clone(&crash.0))).await;
        if crash.0.lock().crashed.is_none() {
            assert!(
                point > 0,
                "no step was met; send a request with a key to a handler that takes `Steps`, in `and_retry`"
            );
            return;
        }
    }
}

/// One crash of [`crash_at_each_step`]. Its `Display` says where it was, such as `crash inside "charge"`.
#[derive(Debug)]
pub struct Crash(Arc<Mutex<Plan>>);

#[derive(Debug, Default)]
struct Plan {
    points_to_pass: usize,
    crashed: Option<(String, Point)>,
    /// The longest of the steps so far, any of which a crash may leave in doubt.
    lag: Duration,
    mistake: Option<String>,
}

impl Crash {
    /// Calls `send`, and crashes its handler as if the process had died. Then calls `send` again, as
    /// a client would once the lease and the step's `lag` have passed, and gives that answer.
    ///
    /// The handler must run in this task, as it does under `actix_web::test::call_service`.
    pub async fn and_retry<T>(&self, mut send: impl AsyncFnMut() -> T) -> T {
        let mut answer = PROBE.scope(self.0.clone(), send()).await;
        if self.0.lock().crashed.is_some() {
            drop(answer);
            answer = PROBE.scope(self.0.clone(), send()).await;
        }
        if let Some(mistake) = self.0.lock().mistake.take() {
            panic!("{mistake}");
        }
        answer
    }
}

impl Probe for Mutex<Plan> {
    fn crashes_at(&self, step: &str, point: Point, lag: Duration) -> Option<Duration> {
        let mut plan = self.lock();
        let is_due = plan.points_to_pass == 0 && plan.crashed.is_none();
        if is_due {
            plan.crashed = Some((step.into(), point));
        }
        (plan.points_to_pass, plan.lag) = (plan.points_to_pass.saturating_sub(1), plan.lag.max(lag));
        is_due.then_some(plan.lag)
    }

    fn hear(&self, mistake: &str) {
        self.lock().mistake = Some(mistake.into());
    }
}

impl fmt::Display for Crash {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0.lock().crashed {
            Some((step, Point::Before)) => write!(formatter, "crash before {step:?}"),
            Some((step, Point::Inside)) => write!(formatter, "crash inside {step:?}"),
            Some((step, Point::After)) => write!(formatter, "crash after {step:?}"),
            None => formatter.write_str("no crash"),
        }
    }
}

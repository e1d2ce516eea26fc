//! Finding the `Idempotency`, and the builder's hooks.

use actix_web::body::BoxBody;
use actix_web::dev::ServiceRequest;
use actix_web::middleware::{Next, from_fn};
use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::web::{self, Bytes, Data};
use actix_web::{App, HttpResponse, error, post};
use idempotent_runtime::{Attempt, Idempotency, MemoryStore, Uuid, idempotent};

use crate::support::{self, in_memory, serve};

#[post("/pay")]
#[idempotent]
async fn pay() -> String {
    Uuid::new_v4().to_string()
}

#[actix_web::test]
async fn a_missing_piece_is_misconfigured_with_or_without_a_key() {
    let port = serve(|app| {
        app.service(web::scope("/no-store").service(pay));
        app.service(web::scope("/no-user").app_data(Idempotency::builder(MemoryStore::new()).build()).service(pay));
        app.service(
            web::scope("/mixed").app_data(in_memory().build()).app_data(Data::new(in_memory().build())).service(pay),
        );
        app.route("/no-attribute/pay", web::post().to(async |_: Attempt| "ran"));
    });
    for scope in ["no-store", "no-user", "mixed", "no-attribute"] {
        let call = support::post(port, &format!("/{scope}/pay"));
        call.send().await.is("500 misconfigured");
        assert!(!call.key("k").send().await.is("500 misconfigured").text().contains("app_data"));
    }
}

#[actix_web::test]
async fn a_scope_overrides_the_app_in_either_form() {
    let plain = serve(|app| {
        _ = app
            .app_data(in_memory().build())
            .service(pay)
            .service(web::scope("/own").app_data(in_memory().build()).service(pay))
    });
    let wrapped = || Data::new(in_memory().build());
    let wrapped = serve(move |app| {
        _ = app.app_data(wrapped()).service(pay).service(web::scope("/own").app_data(wrapped()).service(pay))
    });
    for (port, path) in [(plain, "/pay"), (plain, "/own/pay"), (wrapped, "/pay"), (wrapped, "/own/pay")] {
        // On one store, the second path would be a reuse of the key.
        let call = support::post(port, path).key("k");
        let first = call.send().await.is("200");
        call.send().await.replays(&first);
    }
}

#[actix_web::test]
async fn on_rejection_replaces_the_form_of_refusals() {
    let builder = in_memory().max_in_flight(0);
    let idempotency = builder
        .on_rejection(|rejection, request| {
            HttpResponse::build(rejection.status()).body(format!(
                "{} {}: {rejection}",
                request.path(),
                rejection.code()
            ))
        })
        .build();
    let call = support::post(serve(move |app| _ = app.app_data(idempotency.clone()).service(pay)), "/pay");
    assert_eq!(call.clone().key("").send().await.is("400").text(), "/pay key_invalid: The idempotency key is empty.");
    assert!(call.key("k").send().await.is("503").invites_retry());
}

#[actix_web::test]
async fn the_first_answer_keeps_its_error_and_extensions_under_actix_web_test() {
    #[idempotent(scope = "global")]
    async fn decline() -> HttpResponse {
        let mut response = HttpResponse::from_error(error::ErrorPaymentRequired("declined"));
        response.extensions_mut().insert(7_u8);
        response
    }
    let app = init_service(App::new().app_data(in_memory().build()).route("/", web::post().to(decline))).await;
    let request = || TestRequest::post().insert_header(("Idempotency-Key", "k")).to_request();
    let first = call_service(&app, request()).await;
    assert_eq!(first.response().error().unwrap().to_string(), "declined");
    assert_eq!(first.response().extensions().get(), Some(&7_u8));
    assert!(call_service(&app, request()).await.headers().contains_key("idempotent-replayed"));
}

#[actix_web::test]
async fn a_middleware_may_change_the_body_but_not_keep_it() {
    let port = serve(|app| {
        let replace_body = from_fn(async |body: Bytes, mut request: ServiceRequest, next: Next<BoxBody>| {
            request.set_payload(body.slice(1..).into());
            next.call(request).await
        });
        app.app_data(in_memory().build()).service(web::scope("").wrap(replace_body).service(pay));
    });
    support::post(port, "/pay").key("k").body("a").send().await.is("500 misconfigured");
    support::post(port, "/pay").key("k").body("ab").send().await.is("200");
}

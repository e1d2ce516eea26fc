//! The `webhooks` example.

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::support::{example, post};

#[actix_web::test]
async fn a_forgery_neither_uses_up_an_id_nor_gets_its_answer() {
    let receiver = example("webhooks", &[]);
    let deliver = async |body: &'static str, secret: &str| {
        let signature = Hmac::<Sha256>::new_from_slice(secret.as_bytes()).unwrap().chain_update(body).finalize();
        post(receiver.port, "/webhooks")
            .body(body)
            .with("x-signature", hex::encode(signature.into_bytes()))
            .send()
            .await
    };
    let secret = "shared with the sender";
    deliver(r#"{"id": "a"}"#, "guessed").await.is("401");
    let first = deliver(r#"{"id": "a"}"#, secret).await.is("200");
    deliver(r#"{"id": "a", "try": 2}"#, secret).await.replays(&first);
    deliver(r#"{"id": "a"}"#, "guessed").await.is("401");
    assert_eq!(deliver(r#"{"id": "b"}"#, secret).await.is("200").text(), "handled as event number 2\n");
}

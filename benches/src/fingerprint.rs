//! What a body adds to a replay through the attribute, beside hashing or parsing it.

use std::hint::black_box;
use std::time::Instant;

use actix_web::App;
use actix_web::test::{TestRequest, call_service, init_service};
use actix_web::web::{Bytes, post};
use idempotent_runtime::{Idempotency, MemoryStore, idempotent};
use sha2::{Digest, Sha256};

use crate::compare::median;

const JSON: &str = "application/json";
const MULTIPART: &str = "multipart/form-data; boundary=----boundary7MA4YWxkTrZu0gW";

#[idempotent(scope = "global")]
async fn accept() -> &'static str {
    ""
}

/// Items between `open` and `close`, up to about `size` bytes.
fn repeated(size: usize, [open, separator, close]: [&str; 3], mut item: impl FnMut() -> String) -> String {
    let mut text = open.to_owned() + &item();
    while text.len() < size {
        text = text + separator + &item();
    }
    text + close
}

fn bodies(size: usize) -> Vec<(&'static str, &'static str, String)> {
    fastrand::seed(1);
    let word = |length| std::iter::repeat_with(fastrand::alphanumeric).take(length).collect::<String>();
    let list = |item: &dyn Fn() -> String| repeated(size, ["[", ",", "]"], item);
    let object = |member: &dyn Fn() -> String| repeated(size, ["{", ",", "}"], member);
    let parts = |length| {
        let part = || {
            format!(
                "------boundary7MA4YWxkTrZu0gW\r\nContent-Disposition: form-data; name=\"{}\"\r\n\r\n{}\r\n",
                word(6),
                word(length)
            )
        };
        repeated(size, ["", "", "------boundary7MA4YWxkTrZu0gW--\r\n"], part)
    };
    let record = || {
        format!(
            r#"{{"sku":"{}","quantity":{},"price":{}.5,"gift":false}}"#,
            word(10),
            fastrand::u8(..),
            fastrand::u16(..)
        )
    };
    vec![
        ("raw", "application/octet-stream", word(size)),
        ("multipart, one file", MULTIPART, parts(size)),
        ("multipart, 4 KiB parts", MULTIPART, parts(4096)),
        (
            "form",
            "application/x-www-form-urlencoded",
            repeated(size, ["", "&", ""], || format!("{}={}%2F+", word(6), word(20))),
        ),
        ("JSON, records", JSON, list(&record)),
        ("JSON, indented records", JSON, format!("{:#}", list(&record).parse::<serde_json::Value>().unwrap())),
        ("JSON, one wide object", JSON, object(&|| format!(r#""{}":1"#, word(8)))),
        ("JSON, names alike", JSON, object(&|| format!(r#""attribute_name_{}":1"#, word(8)))),
        ("JSON, one string", JSON, format!(r#"{{"file":"{}"}}"#, word(size))),
        ("JSON, escapes", JSON, repeated(size, ["\"", "", "\""], || format!(r#"{}\n\u00e9\""#, word(3)))),
        ("JSON, only escapes", JSON, repeated(size, ["\"", "", "\""], || r"\u6f22\ud83d\ude00\/".into())),
        ("JSON, Cyrillic text", JSON, repeated(size, ["\"", " ", "\""], || "платёж принят".into())),
        ("JSON, short strings", JSON, list(&|| format!(r#""{}""#, word(fastrand::usize(..12))))),
        ("JSON, empty values", JSON, list(&|| fastrand::choice(["null", "true", "[]", "{}"]).unwrap().into())),
        ("JSON, white space", JSON, list(&|| " ".repeat(200) + "0")),
        ("JSON, digits", JSON, list(&|| fastrand::u8(..10).to_string())),
        ("JSON, decimals", JSON, list(&|| fastrand::f64().to_string())),
        ("JSON, 100 deep", JSON, list(&|| r#"{"z":0,"a":"#.repeat(100) + "0" + &"}".repeat(100))),
    ]
}

pub async fn run() {
    let idempotency = Idempotency::builder(MemoryStore::new()).build();
    let app = init_service(App::new().app_data(idempotency).route("/", post().to(accept))).await;
    println!("\n| Body | 64 KiB: µs | of the base | 1 MiB: µs | of the base |\n|---|---|---|---|---|");
    for (small, large) in bodies(64 << 10).into_iter().zip(bodies(1 << 20)) {
        print!("| {} |", small.0);
        for (_, content_type, body) in [small, large] {
            let (body, key) = (Bytes::from(body), fastrand::u64(..));
            let (mut ours, mut base) = (Vec::new(), Vec::new());
            for round in 0..101 {
                let request = TestRequest::post()
                    .insert_header(("idempotency-key", key))
                    .insert_header(("content-type", content_type));
                let (request, started) = (request.set_payload(body.clone()).to_request(), Instant::now());
                let response = call_service(&app, request).await;
                ours.push(started.elapsed().as_secs_f64());
                assert!(
                    response.status() == 200 && response.headers().contains_key("idempotent-replayed") == (round > 0)
                );

                let started = Instant::now();
                black_box(Sha256::digest(&body));
                black_box((content_type == JSON).then(|| serde_json::from_slice::<serde_json::Value>(&body).unwrap()));
                base.push(started.elapsed().as_secs_f64());
            }
            let ours = median(ours);
            print!(" {:.0} | {:.2} |", ours * 1e6, ours / median(base));
        }
        println!();
    }
}

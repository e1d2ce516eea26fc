//! Both directions, on seeded inputs: every respelling matches, and every changed value differs.

use fastrand::Rng;

use super::*;

#[path = "../../fuzzing.rs"]
#[expect(dead_code, reason = "only the checks of a body are used here")]
mod fuzzing;

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

fn request(query: &str, content_type: &str, body: impl AsRef<[u8]>) -> Fingerprint {
    let body = Body { sent: body.as_ref().to_vec().into(), encoding: Encoding::Identity };
    let content = Content::Sent { query, content_type: content_type.as_bytes(), body };
    Request { method: "POST", path: "/", content, also: None }.fingerprint(&Scope::Global, Rules::Version2)
}

fn json(body: &str) -> Fingerprint {
    request("", JSON, body)
}

fn path(path: &str) -> Fingerprint {
    Request { method: "POST", path, content: Content::Value(Vec::new()), also: None }
        .fingerprint(&Scope::Global, Rules::Version2)
}

/// Checks that two generated values have one fingerprint exactly if they mean the same.
fn agrees_with_meaning<T: PartialEq + std::fmt::Debug>(
    generate: impl Fn(&mut Rng) -> T,
    spell: impl Fn(&T, &mut Rng) -> Fingerprint,
) {
    let mut seen = std::collections::HashMap::new();
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let value = generate(&mut random);
        let fingerprint = spell(&value, &mut random);
        assert_eq!(fingerprint, spell(&value, &mut random), "seed {seed}: {value:?}");
        if let Some(other) = seen.insert(fingerprint.digest, generate(&mut Rng::with_seed(seed))) {
            assert_eq!(value, other, "seed {seed}");
        }
    }
    assert!(seen.len() > 1000);
}

/// From few pieces, so that values which differ in one place are common.
fn text(random: &mut Rng) -> String {
    let pieces = ["a", "b", "\"", "\\", "/", "\n", "é", "😀", "&", "=", "+", " ", "%", "long enough to fill a block"];
    (0..random.usize(..3)).map(|_| random.choice(pieces).unwrap()).collect()
}

/// Named values, sorted by name, so that equal lists mean the same.
fn fields<T>(random: &mut Rng, name: impl Fn(&mut Rng) -> String, value: impl Fn(&mut Rng) -> T) -> Vec<(String, T)> {
    let mut fields: Vec<_> = (0..random.usize(..4)).map(|_| (name(random), value(random))).collect();
    fields.sort_by(|left, right| left.0.cmp(&right.0));
    fields
}

/// Another order, in which same-named fields keep theirs.
fn shuffled<'a, T>(fields: &'a [(String, T)], random: &mut Rng) -> Vec<&'a (String, T)> {
    let mut names: Vec<&String> = fields.iter().map(|(name, _)| name).collect();
    random.shuffle(&mut names);
    let mut left: Vec<_> = fields.iter().collect();
    names.into_iter().map(|name| left.remove(left.iter().position(|field| field.0 == *name).unwrap())).collect()
}

#[derive(Debug, PartialEq)]
enum Json {
    Literal(&'static str),
    Text(String),
    Array(Vec<Json>),
    Object(Vec<(String, Json)>),
}

fn json_value(random: &mut Rng, depth: usize) -> Json {
    match random.usize(if depth == 0 { 0..3 } else { 1..6 }) {
        0 | 1 => {
            Json::Literal(random.choice(["null", "true", "false", "1", "11", "1.1", "-1", "10", "-0.5E+10"]).unwrap())
        }
        2 => Json::Text(text(random).repeat(random.choice([1, 1, 1, 300]).unwrap())),
        3 => Json::Array((0..random.usize(..4)).map(|_| json_value(random, depth - 1)).collect()),
        _ => Json::Object(fields(random, text, |random| json_value(random, depth - 1))),
    }
}

fn spell_text(text: &str, random: &mut Rng) -> String {
    let spell = |character: char| match character {
        _ if random.u8(..4) == 0 => {
            character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04X}")).collect()
        }
        '"' | '\\' | '\n' => character.escape_default().to_string(),
        '/' if random.bool() => "\\/".into(),
        _ => character.to_string(),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

fn spell_json(value: &Json, random: &mut Rng) -> String {
    let space = random.choice(["", "", " ", "\r\n\t"]).unwrap();
    let spelled = match value {
        Json::Literal(literal) => literal.to_string(),
        Json::Text(text) => spell_text(text, random),
        Json::Array(items) => {
            format!("[{space}{}]", items.iter().map(|item| spell_json(item, random)).collect::<Vec<_>>().join(","))
        }
        Json::Object(members) => {
            let members = shuffled(members, random).into_iter();
            let members = members.map(|(name, value)| {
                format!("{space}{}{space}:{}", spell_text(name, random), spell_json(value, random))
            });
            format!("{{{}{space}}}", members.collect::<Vec<_>>().join(","))
        }
    };
    format!("{space}{spelled}{space}")
}

#[test]
fn json_follows_its_meaning() {
    let types = [
        JSON,
        "Application/JSON",
        "application/json;charset=utf-8",
        "application/json; charset=\"UTF8\"; x=y",
        "application/vnd.api+JSON",
        "text/json",
    ];
    agrees_with_meaning(
        |random| json_value(random, 3),
        |value, random| request("", random.choice(types).unwrap(), spell_json(value, random)),
    );
}

#[test]
fn numbers_follow_their_value() {
    // Digits that do not end in zero, and a power of ten.
    let generate = |random: &mut Rng| match random.i32(-300..300) {
        digits if digits % 10 == 0 => (0, 0),
        digits => (digits, random.i64(-3..3) + random.choice([0, 0, 1 << 60, -1 << 60]).unwrap()),
    };
    agrees_with_meaning(generate, |&(digits, power), random| {
        let sign = if digits < 0 || digits == 0 && random.bool() { "-" } else { "" };
        let (zeros, places) = (random.usize(..4), random.usize(..7));
        let padded = format!("0000000{}{}", digits.abs(), "0".repeat(zeros));
        let (integer, fraction) = padded.split_at(padded.len() - places);
        let point = if places > 0 { "." } else { "" };
        let exponent = match power - zeros as i64 + places as i64 {
            0 if random.bool() => String::new(),
            exponent if random.bool() => format!("e{exponent}"),
            exponent => format!("E{exponent:+04}"),
        };
        json(&format!("{sign}{}{point}{fraction}{exponent}", integer.parse::<u32>().unwrap()))
    });
}

#[test]
fn a_number_of_any_length_is_read_without_expanding_it() {
    let (zeros, nines) = ("0".repeat(200_000), "9".repeat(200_000));
    assert_eq!(json(&format!("1{zeros}")), json(&format!("1e{zeros}200000")));
    assert_eq!(json(&format!("0.{zeros}1")), json("1e-200001"));
    assert_eq!(json(&format!("0e{nines}")), json("0"));
    assert_ne!(json(&format!("1e{nines}8")), json(&format!("1e{nines}9")));
    assert_ne!(json("10e9223372036854775807"), json("1e-9223372036854775808"));
}

#[test]
fn paths_follow_what_the_router_reads() {
    let generate = |random: &mut Rng| (0..random.usize(1..4)).map(|_| text(random)).collect::<Vec<_>>();
    agrees_with_meaning(generate, |segments, random| {
        let mut spell = |character: char| match character {
            'a' | 'b' | 'é' | '&' | '=' if random.bool() => character.to_string(),
            _ if random.bool() => character.to_string().bytes().map(|byte| format!("%{byte:02x}")).collect(),
            _ => character.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect(),
        };
        let segments: Vec<String> = segments.iter().map(|segment| segment.chars().map(&mut spell).collect()).collect();
        path(&segments.join("/"))
    });
}

#[test]
fn forms_and_queries_follow_their_meaning() {
    let encode = |text: &str, random: &mut Rng| -> String {
        let spell = |byte: u8| match byte {
            b' ' if random.bool() => "+".into(),
            b'a'..=b'z' | b'/' if random.bool() => char::from(byte).to_string(),
            _ if random.bool() => format!("%{byte:02x}"),
            _ => format!("%{byte:02X}"),
        };
        text.bytes().map(spell).collect()
    };
    let spell = |fields: &Vec<(String, String)>, random: &mut Rng| {
        let fields = shuffled(fields, random)
            .into_iter()
            .map(|(name, value)| format!("{}={}", encode(name, random), encode(value, random)));
        fields.collect::<Vec<_>>().join("&")
    };
    let generate = |random: &mut Rng| fields(random, text, text);
    agrees_with_meaning(generate, |fields, random| request(&spell(fields, random), "", ""));
    agrees_with_meaning(generate, |fields, random| request("", FORM, spell(fields, random)));
}

#[test]
fn multipart_follows_its_meaning() {
    let part = |random: &mut Rng| {
        (
            random.choice(["", "; filename=\"a\"", "; filename=\"b\""]).unwrap(),
            random.choice(["text/plain", "image/png"]).unwrap(),
            text(random),
        )
    };
    let generate = |random: &mut Rng| fields(random, |random| random.char('a'..='c').into(), part);
    agrees_with_meaning(generate, |parts, random| {
        let boundary = format!("--Boundary{}", random.u64(..));
        let mut body = String::new();
        for (name, (file, media_type, content)) in shuffled(parts, random) {
            let mut headers = [
                format!("Content-Disposition: form-data; name=\"{name}\"{file}"),
                format!("content-type: {media_type}"),
            ];
            random.shuffle(&mut headers);
            body += &format!("--{boundary}\r\n{}\r\n\r\n{content}\r\n", headers.join("\r\n"));
        }
        let content_type = match random.bool() {
            true => format!("multipart/form-data; boundary={boundary}"),
            false => format!("Multipart/Form-Data;charset=utf-8; Boundary=\"{boundary}\""),
        };
        request("", &content_type, format!("{body}--{boundary}--\r\n"))
    });
}

#[test]
fn nothing_that_a_handler_can_read_is_left_out_of_a_multipart_fingerprint() {
    let bodies = [
        "--b\r\n\r\n$\r\n--b\r\nContent-Type: text/plain\r\n\r\nafter a part with no headers\r\n--b--",
        "--b\r\n\r\n$\r\n\r\na paragraph more\r\n--b--",
        "--b\r\nA: 1\n\n$\r\n\r\nafter bare line feeds\r\n--b--",
        "--b\r\nA: $\r\nA: repeated\r\n\r\n\r\n--b--",
        "a preamble with --b-- in it\r\n--b\r\nA: 1\r\n\r\n$\r\n--b--",
        "--b\r\nA: 1\r\n\r\n\r\n--b--is content\r\n$\r\n--b--",
    ];
    for body in bodies {
        let with = |amount| request("", "multipart/mixed; boundary=b", body.replace('$', amount));
        assert_ne!(with("10"), with("99"), "{body:?}");
    }
}

/// The stored form, by way of an independent parser.
async fn multipart_by_multer(body: String) -> Vec<u8> {
    let mut multipart = multer::Multipart::new(futures_util::stream::iter([std::io::Result::Ok(body)]), "b");
    let mut parts = Vec::new();
    while let Some(part) = multipart.next_field().await.unwrap() {
        let (mut hasher, mut headers) = (Hasher::default(), Vec::from_iter(part.headers()));
        headers.sort_by_key(|(name, _)| name.as_str());
        for (name, value) in headers {
            hasher.part(Kind::Name, name).part(Kind::Content, value);
        }
        parts.push((part.name().map(String::from), hasher.part(Kind::Bytes, part.bytes().await.unwrap()).finish()));
    }
    if parts.iter().all(|(name, _)| name.is_some()) {
        parts.sort_by(|(left, _), (right, _)| left.cmp(right));
    }
    parts.into_iter().flat_map(|(_, digest)| digest).collect()
}

#[tokio::test]
async fn multipart_is_read_as_another_parser_reads_it() {
    let media_type = "multipart/form-data; boundary=b".parse().unwrap();
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let count = random.usize(..5);
        let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
        let mut body = pick(&["", "\r\n", "a preamble\r\n"]).to_owned();
        for _ in 0..count {
            body += &[
                "--b",
                pick(&["\r\n", " \t\r\n"]),
                pick(&["", "X-Note:  two words \r\n", "content-type:text/plain\r\n"]),
                pick(&["Content-Disposition: form-data", "CONTENT-DISPOSITION:form-data; filename=\"é;.txt\""]),
                pick(&["; name=", ";name=", "; name = ", "; name=", "; other="]),
                pick(&["a", "\"a\"", "\"\"", "\"a;=\"", r#""a\"b""#, "\"a#\"", "\"é\"", "long_name_2", "long_name_10"]),
                pick(&["", "; filename=\"f\"", "\r\nContent-Length: 1"]),
                "\r\n\r\n",
                pick(&["", "text", "\r\n", "\r\n\r\n-", "x--b", "\r\n--"]),
                "\r\n",
            ]
            .concat();
        }
        body += pick(&["--b--", "--b--\r\n", "--b-- \r\nan epilogue", "--b--\n"]);
        let ours = multipart::canonical(&media_type, body.as_bytes(), Rules::Version1);
        assert_eq!(ours, Some(multipart_by_multer(body.clone()).await), "{body:?}");
    }
}

#[test]
fn near_misses_differ() {
    let pairs = [
        (json("9007199254740993"), json("9007199254740992")),
        (json("0.1"), json("0.10000000000000000001")),
        (json("[1,0]"), json("[10]")),
        (path("/%2F"), path("//")),
        (path("/%2B"), path("/+")),
        (path("/%FF"), path("/%FE")),
        (path("/%2541"), path("/%41")),
        (path("/%%32%46"), path("/%2F")),
        (request("%FF=1&%FE=2", "", ""), request("%FE=2&%FF=1", "", "")),
        (request("", "text/csv", "1"), request("", "application/xml", "1")),
        (
            request("", "multipart/mixed; boundary=b", "--b--\r\n"),
            request("", "multipart/related; boundary=b", "--b--\r\n"),
        ),
        (request("", "multipart/mixed; boundary=a", "cut"), request("", "multipart/mixed; boundary=b", "cut")),
        (json("[1,2]"), json("[2,1]")),
        (json("[1,2]"), json("[12]")),
        (json("1"), json("\"1\"")),
        (json(r#"{"a":1,"a":2}"#), json(r#"{"a":2,"a":1}"#)),
        (json(r#""\ud800""#), json(r#""\ud801""#)),
        (request("a=%FF", "", ""), request("a=%FE", "", "")),
        (request("a=1&a=2", "", ""), request("a=2&a=1", "", "")),
        (request("a=+", "", ""), request("a=%2B", "", "")),
        (request("a=1", "", ""), request("", FORM, "a=1")),
        (request("", "text/plain", "{} "), request("", "text/plain", "{}")),
    ];
    for (index, (left, right)) in pairs.iter().enumerate() {
        assert_ne!(left, right, "pair {index}");
    }
}

#[test]
fn what_does_not_parse_or_nests_too_deep_is_hashed_as_bytes() {
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let as_bytes = |body: &str| json(body) != json(&format!(" {body}"));
    for body in [
        "",
        "{",
        "[1,]",
        "{\"a\":1,}",
        "01",
        "-",
        "1.",
        "1e+",
        "1.e1",
        "1 2",
        "\"\n\"",
        "nul",
        "\u{feff}1",
        &nested(json::MAX_DEPTH + 1),
        &nested(1_000_000),
    ] {
        assert!(as_bytes(body), "{body:.20}");
    }
    assert!(!as_bytes(&nested(json::MAX_DEPTH)));
    let cut = |boundary| request("", &format!("multipart/mixed; boundary={boundary}"), format!("--{boundary}\r\ncut"));
    assert_ne!(cut("a"), cut("b"));
}

#[test]
fn a_hundred_thousand_members_may_come_in_any_order_at_any_depth() {
    let mut members: Vec<String> = (0..100_000).map(|index| format!("\"member {index}\":{index}")).collect();
    let wrapped = |members: &[String]| "{\"z\":0,\"a\":".repeat(100) + "{" + &members.join(",") + &"}".repeat(101);
    let first = json(&wrapped(&members));
    Rng::with_seed(1).shuffle(&mut members);
    assert_eq!(first, json(&wrapped(&members)));
    members[7].push('0');
    assert_ne!(first, json(&wrapped(&members)));
}

#[test]
fn mutated_inputs_pass_the_fuzzer_s_checks() {
    let samples = [
        r#"{"b":[-0.10e+02,100,0,1e9223372036854775807],"a":{"long name 2":"\u00e9\n","long name 1":null},"":true}"#,
        "b=%E9+x&a&&=%&a%3D=%2f&%FF=1&a=",
        "x\r\n--b \r\nContent-Disposition: form-data; name=\"z\"\r\nContent-Length: 1\r\n\r\nv\r\n\
         --b\r\ncontent-disposition:form-data;name=a\r\n\r\n\r\n--b--\r\n",
        "multipart/form-data+json; charset=utf-8; boundary=\"b\";x=y",
    ];
    for seed in 0..8000 {
        let mut random = Rng::with_seed(seed);
        let sample = random.choice(samples).unwrap().as_bytes();
        let mut data = sample.to_vec();
        for _ in 0..random.usize(1..4) {
            let (at, from) = (random.usize(..=data.len()), random.usize(..sample.len()));
            let inserted = match random.u8(..4) {
                0 => vec![random.u8(..)],
                length => sample[from..].iter().copied().take(usize::from(length) - 1).collect(),
            };
            data.splice(at..data.len().min(at + random.usize(..3)), inserted);
        }
        fuzzing::body(&data);
    }
}

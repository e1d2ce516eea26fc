//! What the options mean, once each is valid and they agree with each other.

use std::time::Duration;

use bytesize::ByteSize;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Error, Expr, ExprLit, Lit, LitStr, Path, Result};

use crate::handler::Handler;
use crate::options::{Options, Written, as_string};

/// Ten years: far below where any store's clock arithmetic overflows.
const LONGEST: Duration = Duration::from_secs(3653 * 24 * 60 * 60);
/// A record must fit one Redis string, which holds 512 MiB.
const LARGEST: ByteSize = ByteSize::mib(500);

/// A setting that is `None` takes the runtime's default.
pub struct Policy {
    pub runtime: Path,
    pub ttl: Option<Time>,
    pub lease: Option<Time>,
    pub wait: Option<Time>,
    pub timeout: Option<Time>,
    pub max_request: Option<usize>,
    pub max_response: Option<usize>,
    pub required: Option<bool>,
    pub rerun: Option<bool>,
    pub header: Option<String>,
    pub namespace: Option<String>,
    pub scope: Option<Scope>,
    pub key: Option<Vec<Expr>>,
    pub lock: Option<Vec<Expr>>,
    pub fingerprint: Option<Expr>,
    pub fingerprint_also: Option<Expr>,
    pub note: Option<Expr>,
}

pub enum Time {
    Fixed(Duration),
    Expression(Box<Expr>),
}

pub enum Scope {
    User,
    Global,
    Parts(Vec<Expr>),
}

impl Policy {
    /// The runtime's module for generated code.
    pub fn private(&self) -> TokenStream {
        let runtime = &self.runtime;
        quote!(#runtime::__private)
    }

    pub fn validate(options: Options, handler: &Handler) -> Result<Self> {
        check_combinations(&options)?;
        if let (Some(option), Some(_)) = (options.get("on_unknown"), handler.arguments_of_type("Steps").next()) {
            return Err(option.error(
                "`on_unknown` does not apply to a handler that takes `Steps`; \
                 remove it, and give each step `.recover(..)` or `.repeatable(..)`",
            ));
        }
        let runtime = read(&options, "crate", runtime_path)?;
        Ok(Self {
            runtime: runtime.unwrap_or_else(|| syn::parse_quote!(::idempotent_runtime)),
            ttl: read(&options, "ttl", time)?,
            lease: read(&options, "lease", time)?,
            wait: read(&options, "wait", time)?,
            timeout: read(&options, "timeout", time)?,
            max_request: read(&options, "max_request", size)?,
            max_response: read(&options, "max_response", size)?,
            required: read(&options, "required", Written::flag)?,
            rerun: read(&options, "on_unknown", reruns)?,
            header: read(&options, "header", header)?,
            namespace: read(&options, "namespace", namespace)?,
            scope: read(&options, "scope", scope)?,
            key: read(&options, "key", |option| from_request(option).and_then(|_| parts(option)))?,
            lock: read(&options, "lock", |option| unquoted(option, handler).and_then(|_| parts(option)))?,
            fingerprint: read(&options, "fingerprint", from_request)?,
            fingerprint_also: read(&options, "fingerprint_also", from_request)?,
            note: read(&options, "note", |option| unquoted(option, handler))?,
        })
    }
}

fn read<T>(options: &Options, name: &str, parse: impl FnOnce(&Written) -> Result<T>) -> Result<Option<T>> {
    options.get(name).map(parse).transpose()
}

fn check_combinations(options: &Options) -> Result<()> {
    if let (Some(option), Some(_)) = (options.get("max_request"), options.get("fingerprint")) {
        return Err(
            option.error("`max_request` contradicts `fingerprint`: the body is then not buffered; remove one of them")
        );
    }
    let companions = [
        ("scope", r#"say whose keys these are, with `scope = "user"`, `"global"` or an expression"#),
        ("namespace", r#"keep these keys apart from other routes' keys, as in `namespace = "orders"`"#),
    ];
    for (needed, remedy) in companions {
        if let (Some(key), None) = (options.get("key"), options.get(needed)) {
            return Err(key.error(&format!("`key` needs an explicit `{needed}`; {remedy}")));
        }
    }
    Ok(())
}

fn invalid<T>(string: &LitStr, message: impl std::fmt::Display) -> Result<T> {
    Err(Error::new(string.span(), message))
}

fn time(option: &Written) -> Result<Time> {
    match option.expression()? {
        Expr::Lit(ExprLit { lit: Lit::Str(string), .. }) => duration(option, string).map(Time::Fixed),
        literal @ Expr::Lit(_) => Err(option.mistyped(literal, "takes a string or a `Duration`")),
        expression => Ok(Time::Expression(Box::new(expression.clone()))),
    }
}

fn duration(option: &Written, string: &LitStr) -> Result<Duration> {
    let text = string.value();
    match humantime::parse_duration(&text) {
        Err(cause) => invalid(string, format!(r#"invalid duration: {cause}; write it like "500ms", "30s" or "24h""#)),
        Ok(_) if text.contains('M') => invalid(string, r#"`M` would mean months; write "5m" for minutes, or "30days""#),
        // It turns off the builder's `wait`.
        Ok(Duration::ZERO) if option.name == "wait" => Ok(Duration::ZERO),
        Ok(duration) if (Duration::from_millis(1)..=LONGEST).contains(&duration) => Ok(duration),
        Ok(_) => invalid(string, format!("`{}` is out of range; use at least 1 ms and at most 10 years", option.name)),
    }
}

fn size(option: &Written) -> Result<usize> {
    let string = option.string()?;
    match string.value().parse::<ByteSize>() {
        Err(_) => invalid(string, r#"invalid size; write it like "64KiB" or "8MiB""#),
        Ok(size) if (ByteSize(1)..=LARGEST).contains(&size) => Ok(size.as_u64() as usize),
        Ok(_) => invalid(string, format!("`{}` is out of range; use at least 1 byte and at most 500 MiB", option.name)),
    }
}

fn reruns(option: &Written) -> Result<bool> {
    let string = option.string()?;
    match string.value().as_str() {
        "reject" => Ok(false),
        "rerun" => Ok(true),
        _ => invalid(string, r#"unknown choice for `on_unknown`; use "reject" or "rerun""#),
    }
}

fn header(option: &Written) -> Result<String> {
    let string = option.string()?;
    match http::header::HeaderName::try_from(string.value()) {
        Ok(name) => Ok(name.to_string()),
        Err(_) => invalid(string, r#"invalid header name; use letters, digits and hyphens, as in "Idempotency-Key""#),
    }
}

fn namespace(option: &Written) -> Result<String> {
    let string = option.string()?;
    match string.value() {
        name if name.is_empty() => invalid(string, r#"the namespace is empty; name it, as in "refunds""#),
        name => Ok(name),
    }
}

fn runtime_path(option: &Written) -> Result<Path> {
    let string = option.string()?;
    string.parse().map_err(|_| option.mistyped(string, "takes a path"))
}

fn scope(option: &Written) -> Result<Scope> {
    let Some(string) = as_string(option.expression()?) else {
        return parts(option).map(Scope::Parts);
    };
    match string.value().as_str() {
        "user" => Ok(Scope::User),
        "global" => Ok(Scope::Global),
        _ => {
            invalid(string, r#"unknown scope; use "user", "global", or an expression without quotes such as `user.id`"#)
        }
    }
}

/// A constant text is allowed, but `"order.id"` is an expression in quotes.
fn unquoted(option: &Written, handler: &Handler) -> Result<Expr> {
    let text = as_string(option.expression()?).map(LitStr::value).unwrap_or_default();
    if text.split_once('.').is_some_and(|(root, _)| handler.has_argument(root)) {
        from_request(option)?;
    }
    option.expression().cloned()
}

fn from_request(option: &Written) -> Result<Expr> {
    match option.expression()? {
        literal @ Expr::Lit(_) => {
            Err(option.mistyped(literal, "takes an expression over the arguments, without quotes"))
        }
        expression => Ok(expression.clone()),
    }
}

fn parts(option: &Written) -> Result<Vec<Expr>> {
    match option.expression()? {
        Expr::Tuple(tuple) if tuple.elems.is_empty() => Err(option.mistyped(tuple, "needs at least one value")),
        Expr::Tuple(tuple) => Ok(tuple.elems.iter().cloned().collect()),
        single => Ok(vec![single.clone()]),
    }
}

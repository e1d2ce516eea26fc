//! The attribute's syntax: which options were written, with their source tokens.

use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token};

/// Every option, and how it is written.
const EXAMPLES: [(&str, &str); 17] = [
    ("ttl", r#"ttl = "24h""#),
    ("scope", r#"scope = "user""#),
    ("required", "required"),
    ("header", r#"header = "Idempotency-Key""#),
    ("key", "key = event.id"),
    ("namespace", r#"namespace = "refunds""#),
    ("fingerprint", "fingerprint = (order.amount, &order.currency)"),
    ("fingerprint_also", "fingerprint_also = version"),
    ("note", r#"note = format!("order {}", order.id)"#),
    ("lock", r#"lock = ("order", order.id)"#),
    ("wait", r#"wait = "5s""#),
    ("lease", r#"lease = "30s""#),
    ("timeout", r#"timeout = "60s""#),
    ("on_unknown", r#"on_unknown = "rerun""#),
    ("max_request", r#"max_request = "2MiB""#),
    ("max_response", r#"max_response = "1MiB""#),
    ("crate", r#"crate = "idempotent_runtime""#),
];

pub struct Options(Vec<Written>);

/// One option, as the user wrote it.
pub struct Written {
    pub name: Ident,
    value: Option<Expr>,
    example: &'static str,
}

impl Options {
    pub fn get(&self, name: &str) -> Option<&Written> {
        self.0.iter().find(|option| option.name == name)
    }
}

impl Parse for Options {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let mut options = Self(Vec::new());
        for option in input.parse_terminated(Written::parse, Token![,])? {
            let name = option.name.to_string();
            if options.get(&name).is_some() {
                return Err(option.error(&format!("`{name}` is given twice; keep one")));
            }
            options.0.push(option);
        }
        Ok(options)
    }
}

impl Parse for Written {
    fn parse(input: ParseStream<'_>) -> Result<Self> {
        let name = Ident::parse_any(input)
            .map_err(|error| Error::new(error.span(), r#"expected an option's name, as in `ttl = "24h"`"#))?;
        let &(_, example) = EXAMPLES.iter().find(|(known, _)| name == known).ok_or_else(|| unknown(&name))?;
        let mut option = Self { name, value: None, example };
        if input.parse::<Option<Token![=]>>()?.is_some() && !input.is_empty() {
            option.value = Some(ungroup(input.parse()?));
        }
        if input.is_empty() || input.peek(Token![,]) {
            Ok(option)
        } else {
            Err(input.error(format!("unexpected token; write `{example}`, with a comma before the next option")))
        }
    }
}

impl Written {
    pub fn error(&self, message: &str) -> Error {
        Error::new(self.name.span(), message)
    }

    pub fn flag(&self) -> Result<bool> {
        match &self.value {
            None => Ok(true),
            Some(value) => Err(self.mistyped(value, "takes no value")),
        }
    }

    pub fn expression(&self) -> Result<&Expr> {
        let missing = || self.mistyped(&self.name, "needs a value");
        self.value.as_ref().ok_or_else(missing)
    }

    pub fn string(&self) -> Result<&LitStr> {
        let value = self.expression()?;
        as_string(value).ok_or_else(|| self.mistyped(value, "takes a string"))
    }

    pub fn mistyped(&self, tokens: &dyn quote::ToTokens, problem: &str) -> Error {
        Error::new_spanned(tokens, format!("`{}` {problem}; write it like `{}`", self.name, self.example))
    }
}

pub fn as_string(value: &Expr) -> Option<&LitStr> {
    match value {
        Expr::Lit(ExprLit { lit: Lit::Str(string), .. }) => Some(string),
        _ => None,
    }
}

/// Looks through parentheses, and the invisible ones that `macro_rules!` adds.
fn ungroup(value: Expr) -> Expr {
    match value {
        Expr::Group(group) => ungroup(*group.expr),
        Expr::Paren(paren) => ungroup(*paren.expr),
        other => other,
    }
}

fn unknown(name: &Ident) -> Error {
    let written = name.to_string();
    let names = EXAMPLES.map(|(known, _)| known);
    let nearest = names.iter().map(|known| (strsim::damerau_levenshtein(known, &written), known)).min();
    let remedy = match nearest {
        Some((distance, known)) if distance <= known.len().div_ceil(3) => format!("did you mean `{known}`?"),
        _ => format!("the options are {}", names.join(", ")),
    };
    Error::new(name.span(), format!("unknown option `{written}`; {remedy}"))
}

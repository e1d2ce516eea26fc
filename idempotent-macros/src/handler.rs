//! The function under the attribute.

use proc_macro2::{Delimiter, Group, Ident, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Error, FnArg, PatType, Result, ReturnType, Safety, Signature, Type, Visibility};

use crate::framework::Framework;
use crate::wrapper::Wrapper;

/// As many as both frameworks take.
const MAX_ARGUMENTS: usize = 16;

#[derive(Clone)]
pub struct Handler {
    pub framework: Framework,
    pub attributes: Vec<Attribute>,
    pub visibility: Visibility,
    pub signature: Signature,
    /// Left as tokens, so that a half-written body still gets the editor's help.
    pub body: Group,
    pub wrapper: Option<Wrapper>,
}

impl Handler {
    /// Before the attributes below ours have changed it.
    pub fn as_written(framework: Framework, item: TokenStream) -> Result<Self> {
        let mut handler = Self::parse(framework, item)?;
        // axum's aid for error messages would call the generated function with the user's arguments.
        handler.attributes.retain(|attribute| !is_named(attribute, "debug_handler"));
        let refuse = |message: &str| Err(Error::new_spanned(&handler.signature.ident, message));
        // actix-web-grants adds this argument.
        if handler.arguments().any(|argument| argument.pat.to_token_stream().to_string().starts_with("_auth_details_"))
        {
            return refuse("a replay would skip the check of #[protect]; put #[idempotent] above #[protect]");
        }
        if handler.wrapper.is_some() {
            return refuse("an OpenAPI attribute has already rewritten this handler; put #[idempotent] above it");
        }
        handler.validate(
            "the handler is not async; write `async fn`, and put #[idempotent] above any attribute that removes it",
        )
    }

    pub fn as_expanded(framework: Framework, item: TokenStream) -> Result<Self> {
        Self::parse(framework, item)?
            .validate("an attribute below #[idempotent] makes this handler a plain `fn`, which cannot be protected")
    }

    fn parse(framework: Framework, item: TokenStream) -> Result<Self> {
        let parts = |input: ParseStream<'_>| Self::parse_parts(framework, input);
        let mut handler = parts.parse2(item).map_err(|error| {
            Error::new(error.span(), "#[idempotent] applies to a handler; put it on an `async fn` that has a body")
        })?;
        handler.wrapper = Wrapper::find(&handler.signature, &handler.body);
        Ok(handler)
    }

    fn parse_parts(framework: Framework, input: ParseStream<'_>) -> Result<Self> {
        Ok(Self {
            framework,
            attributes: input.call(Attribute::parse_outer)?,
            visibility: input.parse()?,
            signature: input.parse()?,
            body: braces(input)?,
            wrapper: None,
        })
    }

    fn validate(self, if_not_async: &str) -> Result<Self> {
        let (signature, framework, state) = (&self.signature, self.framework.name(), self.framework.state());
        let refuse = |tokens: &dyn ToTokens, message: &str| Err(Error::new_spanned(tokens, message));
        if let Some(twin) = self.attributes.iter().find(|attribute| is_ours(attribute)) {
            return refuse(twin, "#[idempotent] is applied twice; put all options in one attribute");
        }
        if signature.asyncness.is_none() && self.wrapper.is_none() {
            return refuse(&signature.fn_token, if_not_async);
        }
        if let Safety::Unsafe(keyword) = &signature.safety {
            return refuse(keyword, &format!("{framework} cannot call an unsafe handler; remove `unsafe`"));
        }
        if let Some(receiver) = signature.receiver() {
            return refuse(
                receiver,
                &format!("a handler cannot take `self`; use a free function, with its state in `{state}`"),
            );
        }
        if let Some(extra) = signature.inputs.iter().nth(MAX_ARGUMENTS) {
            return refuse(
                extra,
                &format!("{framework} takes at most 16 arguments; group some in a tuple, which is an extractor too"),
            );
        }
        if let Some(second) = self.arguments_of_type("Steps").nth(1) {
            return refuse(second, "the handler takes `Steps` twice; take it once, and pass `&mut steps` on");
        }
        if let (Some(_), Some(attempt)) =
            (self.arguments_of_type("Steps").next(), self.arguments_of_type("Attempt").next())
        {
            return refuse(
                attempt,
                "a handler takes `Steps` or `Attempt`, not both; a step gets its provider key as an argument",
            );
        }
        Ok(self)
    }

    /// The arguments' types that are spelled with this name, and are not under a `cfg`.
    pub fn arguments_of_type(&self, name: &str) -> impl Iterator<Item = &Type> {
        let unconditional = self.arguments().filter(|argument| argument.attrs.is_empty());
        unconditional.map(|argument| &*argument.ty).filter(move |ty| last_name(ty).is_some_and(|last| last == name))
    }

    pub fn arguments(&self) -> impl Iterator<Item = &PatType> {
        self.signature.inputs.iter().filter_map(|input| match input {
            FnArg::Typed(argument) => Some(argument),
            FnArg::Receiver(_) => None,
        })
    }

    /// The condition of the first argument under a `cfg`, and the handler with and without that argument.
    pub fn split_at_cfg(&self) -> Option<(TokenStream, Self, Self)> {
        let (index, position, condition) = self.arguments().enumerate().find_map(|(index, argument)| {
            let position = argument.attrs.iter().position(|attribute| attribute.path().is_ident("cfg"))?;
            Some((index, position, argument.attrs[position].meta.require_list().ok()?.tokens.clone()))
        })?;
        let (mut with, mut without) = (self.clone(), self.clone());
        if let FnArg::Typed(argument) = &mut with.signature.inputs[index] {
            argument.attrs.remove(position);
        }
        let others = self.signature.inputs.iter().enumerate().filter(|(other, _)| *other != index);
        without.signature.inputs = others.map(|(_, argument)| argument.clone()).collect();
        Some((condition, with, without))
    }

    pub fn has_argument(&self, name: &str) -> bool {
        self.arguments().any(|argument| mentions(argument.pat.to_token_stream(), name))
    }

    pub fn may_have_other_macros(&self) -> bool {
        self.attributes.iter().any(|attribute| !attribute.path().is_ident("doc"))
    }

    /// Whether the return type is spelled like a `Result`, aliases such as `ApiResult` included.
    pub fn returns_result(&self) -> bool {
        match &self.signature.output {
            ReturnType::Type(_, output) => last_name(output).is_some_and(|name| name.to_string().ends_with("Result")),
            ReturnType::Default => false,
        }
    }
}

fn braces(input: ParseStream<'_>) -> Result<Group> {
    match input.parse()? {
        TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => Ok(group),
        // A `$body` of `macro_rules!` comes in invisible brackets.
        TokenTree::Group(group) if group.delimiter() == Delimiter::None => braces.parse2(group.stream()),
        other => Err(Error::new(other.span(), "expected a body")),
    }
}

fn is_ours(attribute: &Attribute) -> bool {
    is_named(attribute, "idempotent") || is_named(attribute, "idempotent_last")
}

fn is_named(attribute: &Attribute, name: &str) -> bool {
    attribute.path().segments.last().is_some_and(|last| last.ident == name)
}

fn last_name(ty: &Type) -> Option<&Ident> {
    match ty {
        Type::Group(group) => last_name(&group.elem),
        Type::Path(named) => named.path.segments.last().map(|segment| &segment.ident),
        _ => None,
    }
}

fn mentions(tokens: TokenStream, name: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == name,
        TokenTree::Group(group) => mentions(group.stream(), name),
        TokenTree::Punct(_) | TokenTree::Literal(_) => false,
    })
}

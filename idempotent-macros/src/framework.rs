//! Which web framework a handler is for.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::Ident;
use syn::parse::{Parse, ParseStream};

/// As tokens, it is the name of its module in the runtime's `__private`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Framework {
    Actix,
    Axum,
}

impl Framework {
    pub fn name(self) -> &'static str {
        match self {
            Self::Actix => "actix-web",
            Self::Axum => "axum",
        }
    }

    /// The extractor for an application's state.
    pub fn state(self) -> &'static str {
        match self {
            Self::Actix => "web::Data",
            Self::Axum => "State",
        }
    }
}

impl ToTokens for Framework {
    fn to_tokens(&self, tokens: &mut TokenStream) {
        tokens.extend(match self {
            Self::Actix => quote!(actix),
            Self::Axum => quote!(axum),
        });
    }
}

impl Parse for Framework {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        Ok(if input.parse::<Ident>()? == "axum" { Self::Axum } else { Self::Actix })
    }
}

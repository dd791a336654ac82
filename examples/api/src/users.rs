//! Who a bearer token belongs to.

use std::collections::HashMap;

use corelane::http::header::AUTHORIZATION;
use corelane::http::{Extensions, HeaderMap};
use corelane::{BoxError, Error, StatusCode};
use serde::Serialize;
use tokio::sync::RwLock;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct User {
    name: String,
}

impl User {
    /// The user that the middleware has found.
    pub(crate) fn of(extensions: &Extensions) -> Result<&Self, Error> {
        extensions.get().ok_or_else(|| Error::internal("this route is not behind the token check"))
    }
}

/// It stands in for a database, which is why a look-up awaits.
pub struct Users(RwLock<HashMap<String, User>>);

impl Users {
    /// Reads `user:token` pairs with commas between.
    pub fn parse(pairs: &str) -> Result<Self, BoxError> {
        let mut by_token = HashMap::new();
        for (index, pair) in pairs.split(',').enumerate() {
            let fault = |what| format!("pair {} of API_TOKENS {what}", index + 1);
            let pair = pair.trim().split_once(':');
            let pair = pair.filter(|(name, token)| !name.is_empty() && !token.is_empty());
            let (name, token) = pair.ok_or_else(|| fault("is not user:token"))?;
            if by_token.insert(token.to_owned(), User { name: name.to_owned() }).is_some() {
                return Err(fault("repeats a token").into());
            }
        }
        Ok(Self(RwLock::new(by_token)))
    }

    pub(crate) async fn authenticate(&self, headers: &HeaderMap) -> Result<User, Error> {
        let refusal = |message| {
            Error::new(StatusCode::UNAUTHORIZED, message).with_header("WWW-Authenticate", "Bearer")
        };
        let token = bearer_token(headers).ok_or_else(|| refusal("a bearer token is needed"))?;
        self.0.read().await.get(token).cloned().ok_or_else(|| refusal("the token is not known"))
    }
}

/// It leaves the tokens out.
impl std::fmt::Debug for Users {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Users").finish_non_exhaustive()
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim_start())
}

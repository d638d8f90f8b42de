//! Tokens, passwords and URLs that hold them.

use std::fmt;

use crate::address::MASK;
use crate::form::{Form, schema};

/// Text that must reach no log.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Secret(pub String);

impl Secret {
    pub(crate) fn token(text: &str) -> Result<Self, String> {
        let fits_a_header = !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic() || byte == b' ');
        fits_a_header.then(|| Self(text.to_owned())).ok_or_else(|| "must be printable ASCII, to fit in a header".into())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(MASK)
    }
}

pub fn form(parse: fn(&str) -> Result<Secret, String>) -> Form<Secret> {
    Form::new(schema::text(), move |at| at.parse(parse), |secret, style| style.secret(&secret.0))
}

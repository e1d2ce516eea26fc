//! An answer that an operator has written, and the mistakes that can be seen in it.

use bytes::Bytes;
use mime::Mime;
use serde::de::IgnoredAny;

use super::stored_answer;
use crate::record::Answer;

pub(crate) struct GivenAnswer {
    pub(crate) status: u16,
    pub(crate) headers: Vec<(String, Vec<u8>)>,
    pub(crate) body: Bytes,
    pub(crate) error: Option<String>,
}

impl GivenAnswer {
    /// The error says what is wrong.
    pub(crate) fn checked(mut self) -> Result<Self, String> {
        if !(200..600).contains(&self.status) {
            return Err("a status is a number from 200 to 599".into());
        }
        if matches!(self.status, 204 | 304) && !self.body.is_empty() {
            return Err(format!("an answer with status {} has no body", self.status));
        }
        for (name, value) in &mut self.headers {
            name.make_ascii_lowercase();
            if !is_header(name, value) {
                return Err(format!("the header {name:?} has an invalid name or value"));
            }
        }
        self.check_body()?;
        Ok(self)
    }

    fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| &value[..])
    }

    fn check_body(&self) -> Result<(), String> {
        let Some(content_type) = self.header("content-type") else { return Ok(()) };
        let media_type: Mime = String::from_utf8_lossy(content_type)
            .parse()
            .map_err(|_| "the Content-Type is invalid; write it like application/json")?;
        let is_utf8 = media_type.get_param(mime::CHARSET).is_none_or(|charset| charset == mime::UTF_8);
        let cause = if !is_utf8 || self.header("content-encoding").is_some() || matches!(self.status, 204 | 304) {
            None
        } else if media_type.subtype() == mime::JSON || media_type.suffix() == Some(mime::JSON) {
            serde_json::from_slice::<IgnoredAny>(&self.body).err().map(|cause| cause.to_string())
        } else if media_type.type_() == mime::TEXT {
            str::from_utf8(&self.body).err().map(|cause| cause.to_string())
        } else {
            None
        };
        cause.map_or(Ok(()), |cause| Err(format!("the body is not {}: {cause}", media_type.essence_str())))
    }

    pub(crate) fn to_store(&self) -> Answer<'_> {
        let headers = self.headers.iter().map(|(name, value)| (name.as_str(), &value[..]));
        stored_answer::to_store(self.status, headers, &self.body, self.error.as_deref())
    }
}

fn is_header(name: &str, value: &[u8]) -> bool {
    let (lines, mut parsed) = ([name.as_bytes(), b":", value, b"\r\n\r\n"].concat(), [httparse::EMPTY_HEADER]);
    matches!(
        httparse::parse_headers(&lines, &mut parsed),
        Ok(httparse::Status::Complete((length, [header]))) if length == lines.len() && header.name == name
    )
}

//! Rejections as actix-web responses.

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, ResponseError};

use super::web::Actix;
use crate::http::problem;
use crate::rejection::Rejection;

impl Rejection {
    /// The status of the default answer.
    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(problem::status_and_title(self).0).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl ResponseError for Rejection {
    fn status_code(&self) -> StatusCode {
        self.status()
    }

    fn error_response(&self) -> HttpResponse {
        problem::default_answer::<Actix>(self)
    }
}

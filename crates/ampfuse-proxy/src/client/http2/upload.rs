//! A request's body on an HTTP/2 stream.

use std::rc::Rc;

use bytes::Bytes;
use h2::{Reason, SendStream};

use super::Shared;
use crate::http::AttemptBody;
use crate::http::http2::send_body;

/// Ends with the body or with the stream. The call learns of any error from the stream's other half.
pub async fn run(body: AttemptBody, stream: SendStream<Bytes>, shared: Rc<Shared>) {
    let mut upload = Upload { is_blocked: false, shared };
    let _ = send_body(body, stream, Reason::CANCEL, |is_blocked| upload.set_blocked(is_blocked)).await;
}

/// One upload's share of [`Shared::blocked_uploads`].
struct Upload {
    is_blocked: bool,
    shared: Rc<Shared>,
}

impl Upload {
    fn set_blocked(&mut self, is_blocked: bool) {
        let was_blocked = std::mem::replace(&mut self.is_blocked, is_blocked);
        self.shared.blocked_uploads.update(|count| count + usize::from(is_blocked) - usize::from(was_blocked));
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        self.set_blocked(false);
    }
}

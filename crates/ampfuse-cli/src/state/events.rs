//! The stream behind `/api/events`.

#[derive(Clone, Debug, Default)]
pub struct Events {}

impl Events {
    /// Never waits, since it runs on the thread of the call that caused the event.
    pub fn publish(&self, _event: &ampfuse::Event) {}

    /// A reload was applied, or was rejected with this error.
    pub fn reloaded(&self, _result: Result<(), &str>) {}
}

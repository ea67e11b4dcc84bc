//! x

#[allow(dead_code)]
mod volume {
    pub mod free;
}

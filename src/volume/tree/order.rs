//! Checks that a peer's entries come in the order of a walk, on which the removal of extras relies.

use super::TreePath;

#[derive(Default)]
pub(crate) struct Order {
    last: Option<TreePath>,
}

impl Order {
    /// Whether `path` may come next: after its smaller siblings, and with no directory left open.
    pub(crate) fn admits(&mut self, path: &TreePath, is_directory: bool) -> bool {
        let admitted = self.last.as_ref().is_none_or(|last| {
            let mut old = last.names();
            let mut new = path.names();
            loop {
                match (old.next(), new.next()) {
                    (Some(left), Some(right)) if left == right => {}
                    (Some(left), Some(right)) => return left < right && old.next().is_none(),
                    (Some(_), None) => return is_directory && old.next().is_none(),
                    (None, _) => return false,
                }
            }
        });
        self.last = Some(path.clone());
        admitted && (is_directory || !path.is_root())
    }

    /// Whether the root, which ends a walk, has come.
    pub(crate) fn is_complete(&self) -> bool {
        self.last.as_ref().is_some_and(TreePath::is_root)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn admits(walk: &[&str]) -> bool {
        let mut order = Order::default();
        walk.iter().all(|entry| {
            let path = TreePath::new(entry.trim_end_matches('/')).unwrap();
            order.admits(&path, entry.ends_with('/'))
        })
    }

    #[test]
    fn only_the_order_of_a_walk_is_admitted() {
        assert!(admits(&["a/b/c", "a/b/", "a/d", "a/", "a.b", "e/f/", "e/", "/"]));
        for wrong in [&["b", "a"][..], &["a", "a"], &["a/b", "c"], &["a/b", "a"], &["a", "a/b"]] {
            assert!(!admits(wrong), "{wrong:?}");
        }
        assert!(!admits(&["a/b", "/"]) && !admits(&["/", "a"]) && !admits(&[""]));
    }
}

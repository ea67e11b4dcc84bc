//! What follows a job in the rounds of a cut-over. These types are the protocol, as the job's are.

use serde::{Deserialize, Serialize};

use super::job::{decode_list, encode};
use crate::{
    error::{Result, bail},
    volume::{
        job::{Item, Status, Tracked},
        tree::{Entry, Node},
    },
};

#[derive(Serialize, Deserialize)]
enum WireTracked {
    Untracked,
    New { file: u64 },
    Changed { file: u64, same_leaves: u16 },
    Unchanged { file: u64 },
}

pub(super) fn encode_tracked(tracked: &[Option<Tracked>]) -> Result<Vec<u8>> {
    let as_sent = |Tracked { file, status }| match status {
        Status::New => WireTracked::New { file },
        Status::Changed { same_leaves } => WireTracked::Changed { file, same_leaves },
        Status::Unchanged => WireTracked::Unchanged { file },
    };
    let sent = tracked.iter().map(|tracked| tracked.map_or(WireTracked::Untracked, as_sent));
    encode(&sent.collect::<Vec<_>>())
}

pub(super) fn decode_tracked(message: &[u8], items: &[Item]) -> Result<Vec<Option<Tracked>>> {
    let read = |sent| {
        let (file, status) = match sent {
            WireTracked::Untracked => return None,
            WireTracked::New { file } => (file, Status::New),
            WireTracked::Changed { file, same_leaves } => (file, Status::Changed { same_leaves }),
            WireTracked::Unchanged { file } => (file, Status::Unchanged),
        };
        Some(Tracked { file, status })
    };
    let tracked: Vec<_> = decode_list(message)?.0.into_iter().map(read).collect();
    let fits = |(item, tracked): (&Item, &Option<Tracked>)| match item {
        Item::Entry { entry: Entry { node: Node::File { .. }, .. }, content: None } => true,
        Item::Entry { entry: Entry { node: Node::File { .. }, .. }, .. } | Item::Part { .. } => {
            !Tracked::is_unchanged(*tracked)
        }
        Item::Entry { .. } => tracked.is_none(),
    };
    if tracked.len() != items.len() || !items.iter().zip(&tracked).all(fits) {
        bail!(
            Protocol,
            "the sender's account of an earlier round does not fit its job; upgrade it"
        );
    }
    Ok(tracked)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        testing::mutations,
        volume::{piece::Piece, tree::TreePath},
    };

    #[test]
    fn only_a_file_is_tracked_and_an_unchanged_one_has_no_content() {
        let entry = |node, content| {
            let path = TreePath::new("a").unwrap();
            Item::Entry {
                entry: Entry { path, node, linked: false, metadata: Default::default() },
                content,
            }
        };
        let file = Node::File { size: 1 };
        let items = [
            entry(file.clone(), None),
            entry(file, Some(Piece::at(0, 1))),
            entry(Node::Directory, None),
        ];
        let valid = [
            Some(Tracked { file: 300, status: Status::Unchanged }),
            Some(Tracked { file: 2, status: Status::Changed { same_leaves: 1 } }),
            None,
        ];
        let bytes = encode_tracked(&valid).unwrap();
        assert_eq!(decode_tracked(&bytes, &items).unwrap(), valid);
        for tracked in mutations(&bytes).filter_map(|bytes| decode_tracked(&bytes, &items).ok()) {
            assert!(
                tracked.len() == 3 && !Tracked::is_unchanged(tracked[1]) && tracked[2].is_none()
            );
        }
    }
}

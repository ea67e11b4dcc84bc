//! Senders that hold a good certificate and break the protocol, and clients that say nothing.

use std::{fs, net::TcpStream, os::unix::fs::symlink};

use pvclone_rig::describe_tree;

use super::*;
use crate::{
    DigestOptions, Monitor,
    net::{
        dial::Dialer,
        link::{Link, LinkGroup},
    },
    testing::mutations,
    transfer::control::{new_token, receive_control, send_control},
    volume::{
        job::{Item, Job},
        piece::Piece,
        tree::{Entry, Metadata, Node, TreePath},
    },
    wire::{
        Revision,
        codec::Codec,
        control::Control,
        frame::{Header, Kind},
        job,
        offer::{DirectoryOffer, ImageOffer, Offer, Seal},
        outline::encode_outline,
    },
};

/// A sender whose every frame a test chooses.
struct Puppet {
    control: Link,
    data: Link,
}

impl Puppet {
    fn connect(ticket: &Ticket) -> Link {
        let group = LinkGroup::new(&Monitor::default(), "receiver", Duration::from_secs(30));
        Dialer::new(&Destination::from_ticket(ticket, None)).unwrap().connect(&group).unwrap()
    }

    /// Offers an image of `size` bytes, or else a tree.
    fn start(ticket: &Ticket, size: Option<u64>) -> Self {
        let offer = Offer {
            session: new_token().unwrap(),

            directory: size
                .is_none()
                .then(|| DirectoryOffer { other_name: Some("a".into()), at_most: None }),
            image: size.map(|size| ImageOffer { size, ..ImageOffer::default() }),
            ..Offer::default()
        };
        loop {
            let mut control = Self::connect(ticket);
            send_control(&mut control, &Control::Offer(Box::new(offer.clone()))).unwrap();
            let mut answer = receive_control(&mut control);
            while matches!(answer, Ok(Control::Outline { .. })) {
                control.send_message(Kind::Outline, &encode_outline(&[]).unwrap()).unwrap();
                answer = receive_control(&mut control);
            }
            let accept = match answer {
                Ok(Control::Accept(accept)) => accept,
                Err(error) if error.kind() == ErrorKind::Busy => continue,
                other => panic!("{other:?}"),
            };
            let mut data = Self::connect(ticket);
            send_control(&mut data, &Control::Join { attempt: accept.attempt }).unwrap();
            return Self { control, data };
        }
    }

    /// Sends the message as job 0, and gives the receiver's verdict on it.
    fn job(&mut self, message: &[u8], payload: &[u8]) -> Result<()> {
        self.data.send(Kind::Job, message, Codec::Raw, &[payload], None).ok();
        self.acknowledged(1)
    }

    fn acknowledged(&mut self, jobs: u64) -> Result<()> {
        while !matches!(receive_control(&mut self.control)?, Control::Ack { next, .. } if next >= jobs)
        {
        }
        Ok(())
    }
}

fn encoded(items: Vec<Item>, last: bool) -> Vec<u8> {
    job::encode_job(&Job::new(0, items, last), Revision::OURS).unwrap()
}

fn part(offset: u64, size: u64) -> Item {
    let piece = Piece::at(offset, size);
    Item::Part { path: TreePath::default(), size, piece: Piece { data: piece.mapped, ..piece } }
}

fn entry(path: &str, node: Node) -> Item {
    let content = matches!(node, Node::File { .. }).then(Piece::default);
    let metadata = Metadata { mode: 0o777, ..Metadata::default() };
    let entry = Entry { path: TreePath::new(path).unwrap(), node, linked: true, metadata };
    Item::Entry { entry, content }
}

#[test]
fn malformed_jobs_are_refused_and_the_server_takes_the_next_sender() {
    let case = Case::dense(MIB);
    let (server, ticket) = case.serve();
    let late = job::encode_job(&Job::new(1 << 40, vec![], false), Revision::OURS).unwrap();
    for (message, payload) in [
        (vec![0xff; 50], vec![]),
        (late, vec![]),
        (encoded(vec![part(0, 100)], false), vec![1; 99]),
        (encoded(vec![part(0, 100)], false), vec![1; 2 << 20]),
        (encoded(vec![part(MIB, MIB + 1)], false), vec![1]),
        (encoded(vec![entry("a", Node::Fifo)], false), vec![]),
    ] {
        let error = Puppet::start(&ticket, Some(100)).job(&message, &payload).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Protocol, "{error}");
    }
    case.send(&ticket, server.address()).unwrap();
    case.assert_copied();
}

#[test]
fn data_that_differs_from_the_senders_digest_is_never_published() {
    let case = Case::dense(100);
    let (_server, ticket) = case.serve();
    let mut puppet = Puppet::start(&ticket, Some(100));
    puppet.job(&encoded(vec![part(0, 100)], true), &[1; 100]).unwrap();
    let digest = crate::digest(&case.source, &DigestOptions::default()).unwrap();
    let source_io = Default::default();
    let notes = Default::default();
    let seal = Seal { digest, source_io, consistent: true, free_bytes: 0, notes };
    send_control(&mut puppet.control, &Control::Seal(seal)).unwrap();
    assert_eq!(puppet.acknowledged(u64::MAX).unwrap_err().kind(), ErrorKind::Mismatch);
    assert!(!case.target.exists());
}

#[test]
fn no_entry_leads_the_receiver_outside_its_target() {
    let mut case = Case::new();
    case.receiving.overwrite = true;
    case.receiving.delete = true;
    let outside = case.directory.path().join("outside");
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("kept"), "not ours").unwrap();
    let before = describe_tree(&outside);
    let (_server, ticket) = case.serve();
    let file = Node::File { size: 0 };
    let link = Node::Symlink { target: b"../outside".to_vec().into() };
    let hard = Node::HardLink { first: TreePath::new("in/kept").unwrap(), last: true };
    let mut messages = vec![
        encoded(vec![entry("a", link.clone()), entry("a/kept", file.clone())], false),
        encoded(vec![entry("a", link), entry("a", Node::Directory)], false),
        encoded(vec![entry("in/kept", file.clone()), entry("in", Node::Directory)], false),
        encoded(vec![entry("z", hard)], false),
    ];
    let valid = encoded(vec![entry("xx/outside/kept", file)], false);
    let at = valid.iter().position(|&byte| byte == b'x').unwrap();
    for start in [b"..", b"//"] {
        messages.push([&valid[..at], start, &valid[at + 2..]].concat());
    }
    // Another number would be a job that is waited for, not refused.
    messages.extend(mutations(&valid).filter(|bytes| bytes.first() == Some(&0)).take(60));
    for message in messages {
        fs::remove_dir_all(&case.target).ok();
        fs::create_dir(&case.target).unwrap();
        symlink(&outside, case.target.join("in")).unwrap();
        Puppet::start(&ticket, None).job(&message, &[]).ok();
        assert_eq!(describe_tree(&outside), before, "{message:?}");
        assert_eq!(fs::read_dir(case.directory.path()).unwrap().count(), 2);
    }
}

#[test]
fn clients_that_say_nothing_do_not_keep_a_sender_out() {
    let case = Case::dense(MIB);
    let (server, ticket) = case.serve();
    let _strangers: Vec<_> =
        (0..300).map(|_| TcpStream::connect(server.address()).unwrap()).collect();
    let _upgraded: Vec<_> = (0..10).map(|_| Puppet::connect(&ticket)).collect();
    assert_eq!(case.send(&ticket, server.address()).unwrap().retries, 0);
    case.assert_copied();
}

#[test]
fn a_frame_of_the_wrong_kind_is_refused_before_its_content_has_come() {
    let case = Case::dense(MIB);
    let (_server, ticket) = case.serve();
    let mut link = Puppet::connect(&ticket);
    let header = Header {
        kind: Kind::Job,
        codec: Codec::Raw,
        message_bytes: 1 << 20,
        payload_bytes: 1 << 20,
    };
    let header = header.encode();
    link.send_slice(&[io::IoSlice::new(&header)], header.len(), None).unwrap();
    assert_eq!(receive_control(&mut link).unwrap_err().kind(), ErrorKind::Protocol);
}

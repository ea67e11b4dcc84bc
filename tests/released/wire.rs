//! Plays one end of a recorded conversation, and holds the current binary to the other end.

use std::{
    ffi::OsStr,
    fs,
    net::TcpListener,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use nix::unistd::{getegid, geteuid};
use pvclone_rig::MIB;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    fixtures::{self, Content, assert_copied, assert_keeps, restore, with_volumes},
    frames::{Connection, Frame, Held, Item, Job, Kind, PAGE_BYTES, Piece, Place},
    harness::Scratch,
};

/// The release ignores a control message of any other type.
const CONTROL_TYPES: [&str; 13] = [
    "offer", "measure", "measured", "accept", "join", "total", "ack", "seal", "sealed", "commit",
    "done", "confirm", "fail",
];
const CLONES: [&str; 6] = ["image", "lz4", "zstd", "tree", "image-update", "tree-update"];

#[test]
fn serve_takes_each_clone_from_the_released_sender() {
    for name in CLONES {
        let conversation = Conversation::load(name);
        clone_to_serve(&conversation.scratch(), &conversation);
    }
}

#[test]
fn send_gives_each_clone_to_the_released_receiver() {
    for name in CLONES.into_iter().chain(["measure"]) {
        run_send(&Conversation::load(name), 0);
    }
}

#[test]
#[ignore = "needs root"]
fn device_nodes_owners_and_acls_cross_in_both_directions() {
    let conversation = Conversation::load("nodes");
    clone_to_serve(&conversation.scratch(), &conversation);
    run_send(&conversation, 0);
}

#[test]
#[ignore = "needs root"]
fn serve_asks_the_released_sender_to_measure_when_space_is_short() {
    let conversation = Conversation::load("measure");
    let here = conversation.scratch();
    let _small = here.filesystem("small", "tmpfs", MIB);
    clone_to_serve(&here, &conversation);
}

#[test]
fn serve_refuses_the_released_sender_as_the_release_does() {
    let conversation = Conversation::load("refused");
    let here = conversation.scratch();
    let _server = here.serve(&conversation.setup.serve);
    Player::new(&here, Role::Sender).play(&conversation);
    here.assert_same("before", "target");
}

#[test]
fn serve_repeats_its_result_until_a_released_sender_confirms_it() {
    let mut unconfirmed = Conversation::load("image");
    let confirm = unconfirmed.events.pop().unwrap();
    let here = unconfirmed.scratch();
    let server = here.serve("target");
    Player::new(&here, Role::Sender).play(&unconfirmed);
    // This sender has another source, so it answers the result with a failure.
    let mut late = Conversation::load("mismatch");
    Player::new(&here, Role::Sender).play(&late);
    *late.events.last_mut().unwrap() = confirm;
    Player::new(&here, Role::Sender).play(&late);
    server.finish().succeeds();
    here.assert_same("image", "target");
}

#[test]
fn send_hears_and_reports_failures_as_the_release_does() {
    for name in ["refused", "mismatch"] {
        assert_eq!(run_send(&Conversation::load(name), 1)["kind"], name);
    }
}

fn clone_to_serve(here: &Scratch, conversation: &Conversation) {
    let setup = &conversation.setup;
    let server = here.serve(&setup.serve);
    Player::new(here, Role::Sender).play(conversation);
    let summary = server.finish().json();
    assert_keeps(&conversation.control("done")["summary"], &summary, &conversation.name);
    assert_copied(here, &setup.source, setup.serve.split(' ').next().unwrap());
}

/// Gives the sender's result, which must come with this exit code.
fn run_send(conversation: &Conversation, code: i32) -> Value {
    let setup = &conversation.setup;
    let here = conversation.scratch();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    here.run(&format!("ticket new /target --advertise {address}")).succeeds();
    let sender = here.start(&format!("send {} {} --streams 1 --json", setup.source, setup.send));
    Player::new(&here, Role::Receiver(listener)).play(conversation);
    let outcome = sender.finish();
    assert_eq!(outcome.code, Some(code), "{}: {}", conversation.name, outcome.log);
    let result = serde_json::from_str(&outcome.output).unwrap();
    if code == 0 {
        assert_keeps(&conversation.control("done")["summary"], &result, &conversation.name);
    }
    result
}

struct Conversation {
    name: String,
    setup: Setup,
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Setup {
    source: String,
    /// The volume that the target held beforehand.
    before: Option<String>,
    send: String,
    serve: String,
}

#[derive(Deserialize)]
struct Event {
    connection: usize,
    from: String,
    #[serde(flatten)]
    body: Body,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Body {
    Http(String),
    Control(Value),
    Frame(RecordedFrame),
}

#[derive(Deserialize)]
struct RecordedFrame {
    kind: Kind,
    codec: u8,
    message: String,
    payload: Content,
}

impl Conversation {
    fn load(name: &str) -> Self {
        let lines: Vec<Value> = fixtures::json(&format!("wire/{name}.json"));
        Self {
            name: name.to_owned(),
            setup: Setup::deserialize(&lines[0]).unwrap(),
            events: lines[1..].iter().map(|line| Event::deserialize(line).unwrap()).collect(),
        }
    }

    /// Holds the source, and any earlier content twice: as `target`, and as `before` to compare.
    fn scratch(&self) -> Scratch {
        let here = with_volumes(&[&self.setup.source]);
        if let Some(before) = &self.setup.before {
            restore(&format!("volumes/{before}.json"), &here.path("before"));
            restore(&format!("volumes/{before}.json"), &here.path("target"));
        }
        here
    }

    fn control(&self, kind: &str) -> &Value {
        let mut messages = self.events.iter().filter_map(|event| match &event.body {
            Body::Control(message) => Some(message),
            _ => None,
        });
        messages.find(|message| message["type"] == kind).unwrap()
    }
}

impl RecordedFrame {
    fn frame(&self) -> Frame {
        let message = hex::decode(&self.message).unwrap();
        Frame { kind: self.kind, codec: self.codec, message, payload: self.payload.bytes() }
    }
}

/// The end that the test plays.
enum Role {
    Sender,
    Receiver(TcpListener),
}

struct Player {
    role: Role,
    ticket: Value,
    before: PathBuf,
    connections: Vec<Connection>,
    /// The current receiver's token for the attempt, which replaces the recorded one.
    attempt: String,
    acknowledged: u64,
    probe: Option<Job>,
}

impl Player {
    fn new(here: &Scratch, role: Role) -> Self {
        Self {
            role,
            ticket: serde_json::from_slice(&fs::read(here.path("pvclone.ticket")).unwrap())
                .unwrap(),
            before: here.path("before"),
            connections: Vec::new(),
            attempt: String::new(),
            acknowledged: 0,
            probe: None,
        }
    }

    fn play(mut self, conversation: &Conversation) {
        let plays_sender = matches!(self.role, Role::Sender);
        for (index, event) in conversation.events.iter().enumerate() {
            if event.connection == self.connections.len() {
                self.connections.push(match &self.role {
                    Role::Sender => Connection::dial(&self.ticket),
                    Role::Receiver(listener) => Connection::accept(listener, &self.ticket),
                });
            }
            if (event.from == "sender") == plays_sender {
                self.say(event);
                continue;
            }
            let context = format!("{}.json, line {}", conversation.name, index + 3);
            match &event.body {
                Body::Http(head) => self.expect_head(event.connection, head, &context),
                Body::Control(message) => self.expect_control(event.connection, message, &context),
                Body::Frame(recorded) => {
                    let frame = self.connections[event.connection].read_frame();
                    self.compare_frames(conversation, &recorded.frame(), &frame, &context);
                }
            }
        }
    }

    fn say(&mut self, event: &Event) {
        let connection = &mut self.connections[event.connection];
        match &event.body {
            Body::Http(head) => connection.write(head.as_bytes()),
            Body::Control(message) => {
                let mut message = message.clone();
                if message["type"] == "join" {
                    message["attempt"] = json!(self.attempt);
                }
                connection.write_frame(&Frame::control(&message));
            }
            Body::Frame(recorded) => {
                let frame = recorded.frame();
                if frame.kind == Kind::Probe {
                    self.probe = Some(frame.decode());
                }
                connection.write_frame(&frame);
            }
        }
    }

    fn expect_head(&mut self, connection: usize, released: &str, context: &str) {
        let head = self.connections[connection].read_head();
        assert_eq!(head.lines().next(), released.lines().next(), "{context}");
        let head = head.to_lowercase();
        assert!(head.lines().any(|line| line == "connection: upgrade"), "{context}: {head}");
        // A sender may offer later versions too, but a server names only the one that it chose.
        let versions = head.lines().find_map(|line| line.strip_prefix("upgrade:")).unwrap();
        let versions: Vec<&str> = versions.split(',').map(str::trim).collect();
        match self.role {
            Role::Sender => assert_eq!(versions, ["pvclone/1"], "{context}"),
            Role::Receiver(_) => assert!(versions.contains(&"pvclone/1"), "{context}: {head}"),
        }
    }

    /// How many `ack` and `total` messages come, and when, depends on timing.
    fn expect_control(&mut self, connection: usize, released: &Value, context: &str) {
        if released["type"] == "total" {
            return;
        }
        let awaited_ack = released["next"].as_u64();
        while awaited_ack.is_none_or(|next| self.acknowledged < next) {
            let frame = self.connections[connection].read_frame();
            assert_eq!(frame.kind, Kind::Control, "{context}");
            let message: Value = serde_json::from_slice(&frame.message).unwrap();
            match message["type"].as_str().unwrap() {
                "total" => assert!(message["bytes"].is_u64(), "{context}: {message}"),
                "ack" => {
                    assert!(message["starved_micros"].is_u64(), "{context}: {message}");
                    self.acknowledged = message["next"].as_u64().unwrap();
                }
                other if !CONTROL_TYPES.contains(&other) => {}
                _ => return self.compare_control(released, &message, context),
            }
        }
    }

    fn compare_control(&mut self, released: &Value, message: &Value, context: &str) {
        assert_eq!(released["type"], message["type"], "{context}: {message}");
        assert_keeps(released, message, context);
        match message["type"].as_str().unwrap() {
            "offer" => assert!(Place::deserialize(&message["place"]).is_ok(), "{message}"),
            "accept" => self.attempt = message["attempt"].as_str().unwrap().to_owned(),
            "join" => assert_eq!(released["attempt"], message["attempt"], "{context}"),
            _ => {}
        }
    }

    fn compare_frames(&self, conversation: &Conversation, old: &Frame, new: &Frame, context: &str) {
        assert_eq!((old.kind, old.codec), (new.kind, new.codec), "{context}");
        assert!(old.expanded_payload() == new.expanded_payload(), "{context}: payloads differ");
        match old.kind {
            // With `--ignore-holes`, an image's jobs do not depend on the filesystem.
            Kind::Job | Kind::Probe if !conversation.setup.send.contains("--ignore-holes") => {
                assert_eq!(portable(old.decode()), portable(new.decode()), "{context}");
            }
            Kind::Hashes => {
                let recorded_attempt = conversation.control("accept")["attempt"].as_str().unwrap();
                assert_eq!(old.decode::<Vec<Held>>(), self.hashes(recorded_attempt), "{context}");
                assert_eq!(new.decode::<Vec<Held>>(), self.hashes(&self.attempt), "{context}");
            }
            _ => assert_eq!(old.message, new.message, "{context}"),
        }
    }

    /// The answer to the last probe, under the key of this attempt.
    fn hashes(&self, attempt: &str) -> Vec<Held> {
        let key = blake3::derive_key("pvclone 1 page comparison", attempt.as_bytes());
        let items = &self.probe.as_ref().unwrap().items;
        let pieces = items.iter().filter_map(|item| match item {
            Item::Part { path, piece, .. } => Some((path, piece)),
            Item::Entry { entry, content } => Some((&entry.path, content.as_ref()?)),
        });
        let locate = |path: &[u8]| match path {
            [] => self.before.clone(),
            _ => self.before.join(OsStr::from_bytes(path)),
        };
        pieces.map(|(path, piece)| held(&key, &locate(path), piece)).collect()
    }
}

fn held(key: &[u8; 32], file: &Path, piece: &Piece) -> Held {
    let bytes = fs::read(file).unwrap();
    let mut held = Held { pages: [0; 4], hashes: Vec::new() };
    for (number, page) in bytes[piece.offset..][..piece.length].chunks(PAGE_BYTES).enumerate() {
        let bit = 1 << (number % 64);
        if piece.data[number / 64] & bit != 0 && page.iter().any(|&byte| byte != 0) {
            held.pages[number / 64] |= bit;
            held.hashes.extend(&blake3::keyed_hash(key, page).as_bytes()[..16]);
        }
    }
    held
}

/// Clears what depends on the filesystem, the clock or the user. Root made the recordings.
fn portable(mut job: Job) -> Job {
    for item in &mut job.items {
        let piece = match item {
            Item::Part { piece, .. } => Some(piece),
            Item::Entry { entry, content } => {
                let metadata = &mut entry.metadata;
                metadata.accessed = (0, 0);
                if (metadata.user, metadata.group) == (geteuid().as_raw(), getegid().as_raw()) {
                    metadata.user = 0;
                    metadata.group = 0;
                }
                content.as_mut()
            }
        };
        if let Some(piece) = piece {
            // Whether a zero page is allocated varies, but each data page must be.
            piece.mapped = std::array::from_fn(|word| piece.mapped[word] & piece.data[word]);
        }
    }
    job
}

//! The actions that have yet to be handed out, and the Events that wait for their turn.

use std::collections::VecDeque;

use super::{Action, Outcome, PendingRequest, Post, WriteError};
use crate::cli::policy::Ruling;
use crate::text;

#[derive(Default)]
pub(super) struct Outbox {
    pub(super) actions: Vec<Action>,
    posts: VecDeque<Post>,
    posts_under_way: usize,
    is_posting_broken: bool,
}

impl Outbox {
    pub(super) fn report(
        &mut self,
        request: &PendingRequest,
        verdict: &Ruling,
        write_error: Option<WriteError>,
    ) {
        self.actions.push(Action::Report(Outcome {
            request: text::printable(&request.name),
            requester: text::printable(&request.id.requester),
            verdict: verdict.clone(),
            write_error,
        }));
    }

    /// One action stands for a whole flood, which may arrive between two polls.
    pub(super) fn count_skipped(&mut self, count: usize) {
        match self.actions.last_mut() {
            Some(Action::CountSkipped(sum)) => *sum += count,
            _ => self.actions.push(Action::CountSkipped(count)),
        }
    }

    pub(super) fn queue_post(&mut self, request: &PendingRequest, verdict: Ruling) {
        let requester = request.id.requester.clone();
        let own = self.posts.iter().filter(|post| post.requester == requester).count();
        if self.posts.len() < MOST_QUEUED_POSTS && own < MOST_QUEUED_PER_REQUESTER {
            let post = Post {
                requester,
                name: request.name.clone(),
                uid: request.id.uid.clone(),
                verdict,
            };
            self.posts.push_back(post);
        }
    }

    pub(super) fn start_posts(&mut self) {
        while self.posts_under_way < MOST_POSTS_UNDER_WAY
            && let Some(post) = self.posts.pop_front()
        {
            self.posts_under_way += 1;
            self.actions.push(Action::Post(post));
        }
    }

    /// An Event is a courtesy, so one that fails is dropped, and a run of failures is logged once.
    pub(super) fn post_ended(&mut self, result: Result<(), String>) {
        self.posts_under_way -= 1;
        if let Err(cause) = &result
            && !self.is_posting_broken
        {
            self.actions.push(Action::Warn(format!("cannot post Events: {cause}")));
        }
        self.is_posting_broken = result.is_err();
    }

    pub(super) fn is_posting(&self) -> bool {
        self.posts_under_way > 0
    }
}

const MOST_QUEUED_POSTS: usize = 5000;
const MOST_QUEUED_PER_REQUESTER: usize = 20;
const MOST_POSTS_UNDER_WAY: usize = 4;

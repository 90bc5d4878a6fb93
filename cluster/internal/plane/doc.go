// Package plane is a member's data plane: it keeps each recording's files in step with the catalog,
// and moves batches between producers, members and readers. Who leads, and where a recording goes
// on after a failover, is decided above it. What is committed, who is trusted and when a disk is too
// full is decided in package rules.
//
// A [Replica] is this member's copy of one recording. Batches reach it in one of three ways:
//
//   - On the leader, from a producer's session (publish.go, session.go). The leader passes them on over
//     a link to each other member (link.go, follower.go, feed.go), and acknowledges them once they are
//     committed (commit.go).
//   - On a follower, from its upstream, which is the other end of that link (upstream.go, following.go).
//   - From a peer's files (fetch.go): to catch up, to copy for a takeover, or to repair damage.
//
// Heartbeats on that link (link_beat.go, upstream_beat.go) tell each end how far behind in time it is, and
// whether the other works (pulse.go). They also carry the rate at which to catch up (copy_rate.go).
//
// A stopped recording that is whole, synced and swept goes to rest once nobody uses it (rest.go). It then has no
// replica, only an entry in the ledger. [Plane.Replica] opens it again, until [Replica.Release] (open.go). So
// whatever walks the replicas meets only the active recordings, those in use, and those that need work. A start
// opens nothing that is at rest (start.go), and lists those folders afterwards (rollcall.go). Where there are many
// stopped recordings of which a member has nothing, they wait for their turn closed (backlog.go).
//
// Readers are served from the files (serve.go). They look at a replica's [View], which needs no lock.
//
// # Locks
//
// A goroutine that holds a lock takes only those on later lines:
//
//  1. The door of one recording.
//  2. Plane.sweeping or Replica.mu, and never those of two replicas.
//  3. The locks inside the store and its logs. A log may call its witness with some of them held.
//  4. The locks inside the ledger, whose order is given there.
//  5. Plane.mu, link.mu, progress.mu, shunned.mu, unopened.mu, copyJudge.mu, and the locks inside a transport.Conn or a
//     wait.Broadcast. Nothing is taken under any of these.
//
// No lock is held while its holder waits for time or the network. Frames are sent under Replica.mu only
// with Post, which never blocks. Replica.mu is held over writes to the disk, since the fence must not
// fall between the check of a span and the append to it. So it can be held for as long as a disk hangs,
// and [Plane.Stalled] does without it. Config.Fatal and Config.WriteFailed may be called under it.
//
// A method whose comment says "It needs" a lock must be called with that lock held. Every other method,
// and so every exported one, must be called with none of this package's locks held, unless it says
// otherwise; those that say "It takes" a lock would deadlock. No lock can be taken twice.
package plane

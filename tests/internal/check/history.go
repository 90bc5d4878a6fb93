// Package check judges the history of a cluster under faults. It knows only what clients were told
// and which faults were injected, and shares no code with the product.
package check

import (
	"math"
	"time"
)

type (
	// Recording is a recording's id.
	Recording uint64
	// Position is a message's number in its recording.
	Position uint64
	// Outcome is OK, Unknown, or the code of the error that refused a call.
	Outcome string
)

// The outcomes that the checker tells apart.
const (
	OK           Outcome = "ok"
	Unknown      Outcome = "outcome_unknown"
	Abandoned    Outcome = "abandoned" // the caller lost interest in a call that changes nothing
	Unavailable  Outcome = "unavailable"
	Blocked      Outcome = "blocked"
	NotFound     Outcome = "not_found"
	Conflict     Outcome = "conflict"
	Stopped      Outcome = "stopped"
	OutOfRange   Outcome = "out_of_range"
	DiskFull     Outcome = "disk_full"
	Limit        Outcome = "limit"
	Fenced       Outcome = "fenced"
	Purged       Outcome = "purged"
	Truncated    Outcome = "truncated"
	Lost         Outcome = "lost"
	Damaged      Outcome = "damaged"
	Forbidden    Outcome = "forbidden"
	Standby      Outcome = "standby"
	Unauthorized Outcome = "unauthorized"
	Cold         Outcome = "cold" // a truncation was refused, since only the cold store has that part
)

// Never is the end of what has not ended.
const Never time.Duration = math.MaxInt64

// Interval is when something began and ended, on one monotonic clock.
type Interval struct{ Call, Return time.Duration }

// History is all that happened to one cluster.
type History struct {
	// Members is the size of the cluster, or of the site that was the primary at first.
	Members int
	// Began is the true time, in Unix nanoseconds, from which all intervals count.
	Began int64
	// Levels gives each channel's sync level.
	Levels     map[string]int
	Sends      []Send
	Reads      []Read
	Operations []Operation
	Steps      []Step
	Schedules  []Schedule
	Trespasses []Trespass
	// Streams, Takes and Playbacks are the Aeron application's.
	Streams   []Stream
	Takes     []Take
	Playbacks []Playback
	Faults    []Fault
	// Healthy lists the status calls that found every member trusted and live.
	Healthy []Interval
	// Switches are the planned ones, each until both sites were healthy again.
	Switches []Interval
	// Fork is the forced promotion, if there was one.
	Fork   *Fork `json:",omitempty"`
	Blocks []Block
	Losses []Loss
}

// Message identifies a payload: the publisher that sent it, and its number there from 0.
type Message struct{ Publisher, Number int }

// Send is one published message.
type Send struct {
	Interval
	Message
	// Recording is the day in which its publisher began. Rolls may have carried that on.
	Recording Recording
	// Name is the producer name that its publisher had claimed, if any.
	Name     string `json:",omitempty"`
	Sequence uint64
	Outcome  Outcome
	Position Position
	Error    string `json:",omitempty"`
}

// Seen is one message as a reader got it.
type Seen struct {
	Message
	Position Position
	Sequence uint64
	Stamp    int64 // the time that the cluster gave it
	At       time.Duration
	// Garbled means that the payload is none that a publisher could have made.
	Garbled bool `json:",omitempty"`
}

// Read is one replay. With the outcome OK, it has reached the end of the recording or, with AllDays, of its chain.
type Read struct {
	Interval
	Recording Recording
	AllDays   bool   `json:",omitempty"`
	Member    string `json:",omitempty"`
	// Consumer is the name of the one whose cursor it began at, if any.
	Consumer string `json:",omitempty"`
	// FromStandby means that the client has said that no primary answered, so that the end may be an old one.
	FromStandby bool `json:",omitempty"`
	// Final marks the reads of each member's copy and of the restored one, once all is healed and nothing changes.
	Final   bool `json:",omitempty"`
	From    Position
	Seen    []Seen
	Outcome Outcome
	Error   string `json:",omitempty"`
}

func (r Read) end() Position { return r.From + Position(len(r.Seen)) }

// Verb names a catalog operation.
type Verb string

// The catalog operations.
const (
	Start          Verb = "start"
	StartExclusive Verb = "start exclusive"
	Stop           Verb = "stop"
	Extend         Verb = "extend"
	Truncate       Verb = "truncate"
	Purge          Verb = "purge"
	PurgeSegments  Verb = "purge segments"
	Roll           Verb = "roll"
	Claim          Verb = "claim"
	List           Verb = "list"
)

// Description is what an answer said of a recording.
type Description struct {
	ID      Recording
	Stopped bool
	// Blocked means that the cluster says it does not know the end. End is then only a lower bound.
	Blocked    bool `json:",omitempty"`
	Start, End Position
	// Chain is the id of the first day, if there has been a roll. Previous and Next are the days beside this one.
	Chain, Previous, Next Recording `json:",omitempty"`
	// LocalFrom, if set, is where the members' files begin. The checker expects it to make no difference.
	LocalFrom Position `json:",omitempty"`
}

// Operation is one call on the catalog.
type Operation struct {
	Interval
	Channel string
	Verb    Verb
	// Recording is the subject, which for a start is known from the answer.
	Recording Recording `json:",omitempty"`
	Position  Position  `json:",omitempty"`
	Outcome   Outcome
	Error     string        `json:",omitempty"`
	Answer    []Description `json:",omitempty"`
}

// The verbs of a Step.
const (
	Open   Verb = "open"
	Commit Verb = "commit"
	Set    Verb = "set"
	Show   Verb = "show"
)

// Generation numbers the owners of a consumer. Each fences those with lower numbers.
type Generation uint64

// Step is one call on a consumer's cursor.
type Step struct {
	Interval
	Chain    Recording
	Consumer string
	Verb     Verb
	// Generation is the one that an opening began, or in which a commit was made.
	Generation Generation `json:",omitempty"`
	// Position is what a commit or a set asked for, or what an opening or a show was told.
	Position Position
	Outcome  Outcome
	Error    string `json:",omitempty"`
}

// Harm is what a fault may take from a member.
type Harm string

// The kinds of harm. Most faults do none.
const (
	LosesUnsynced Harm = "loses unsynced data"
	LosesAll      Harm = "loses all data"
	// DropsSyncs is a loss that the member cannot know of, so the cluster may go on without messages.
	DropsSyncs Harm = "loses synced data unseen"
	// Rots may go unnoticed, so a healthy status does not show that it is over.
	Rots Harm = "damages data"
)

// NoDescriptors is the kind of fault that lowers a member's limit on open files to none.
const NoDescriptors = "no-descriptors"

// Fault is one injected fault, until it was undone.
type Fault struct {
	Interval
	Kind    string
	Members []string
	Harm    Harm `json:",omitempty"`
	// Holed means that later writes may have outlived earlier ones. A single node cannot tell that from a bad sector.
	Holed bool `json:",omitempty"`
	// NoRoom means that the members could write no new file.
	NoRoom bool `json:",omitempty"`
	// Site names the members' cluster, which has so many Voters. Both are zero if there is only one.
	Site   string `json:",omitempty"`
	Voters int    `json:",omitempty"`
	// OnStandby means that the site was the standby when both were last healthy.
	OnStandby bool `json:",omitempty"`
}

// Block is a sighting of a recording that was blocked for a possible loss.
type Block struct {
	Interval
	Channel string
	Reason  string
}

// Loss is a loss that the catalog notes. Its interval is that of accepting it or, for one that a
// member has found afterwards, that in which it may have happened.
type Loss struct {
	Interval
	Channel   string
	Recording Recording
	Position  Position
	Found     bool `json:",omitempty"`
}

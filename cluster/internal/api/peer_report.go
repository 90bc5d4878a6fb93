package api

import (
	"cmp"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/model"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// AskReport is the body for ReportPath.
type AskReport struct {
	// Settle asks the member to give itself a moment to reach this catalog entry and to attach to the leader.
	Settle catalog.Index `json:"settle,omitempty"`
}

// SettleLimit is how long a member may put off its report to get past a passing state.
const SettleLimit = 300 * time.Millisecond

// Report is what a member says of itself.
type Report struct {
	PlaneReport
	Term     raftstate.Term `json:"term"`
	Stopping bool           `json:"stopping,omitempty"`
	Version  string         `json:"version"`
	// Aeron is the member's Aeron control address, if it has one.
	Aeron string `json:"aeron,omitempty"`
	// Waited is how long the member put the report off in order to settle.
	Waited    time.Duration  `json:"waited"`
	MaxFormat catalog.Format `json:"max_format,omitempty"`
	Skew      time.Duration  `json:"skew,omitempty"`
	// SlowDisk says what is wrong with a disk that has hung, or is much worse than another member's.
	SlowDisk string `json:"slow_disk,omitempty"`
	// OneWay lists the members whose calls arrive here, while calls to them get no answer.
	OneWay []catalog.MemberID `json:"one_way,omitempty"`
	// Unreached lists the voters that have not answered this member for some seconds, for whatever reason.
	Unreached []catalog.MemberID `json:"unreached,omitempty"`
	// Cold is zero unless the member has a cold store.
	Cold ColdReport `json:"cold,omitzero"`

	// Only a leader has these.
	Epoch         catalog.Index                  `json:"epoch,omitempty"`
	Blocked       map[catalog.RecordingID]string `json:"blocked,omitempty"`
	ChangeWaiting string                         `json:"change_waiting,omitempty"`
	// Site is nil for a cluster that has nothing to do with another.
	Site *model.Site `json:"site,omitempty"`
	PaceReport
}

// PlaneReport is what a member says of its recordings and its disk.
type PlaneReport struct {
	// Index is the newest catalog entry that the member's files reflect.
	Index catalog.Index `json:"index"`
	// Following is true if the member leads, or has a stream from the leader.
	Following bool `json:"following"`
	// Behind is how far the member is behind in time, if that is too far for it to be live, or else 0. For a
	// leader it is the time since it heard from a majority.
	Behind time.Duration `json:"behind,omitempty"`
	// Unanswered comes with Behind if the leader's answers have ceased, and are not merely late.
	Unanswered bool `json:"unanswered,omitempty"`
	// Holdings is in order of id. It leaves out the stopped recordings about which there is nothing to say.
	Holdings    []Holding `json:"holdings"`
	Bytes       int64     `json:"bytes"`
	CatchUp     *CatchUp  `json:"catch_up,omitempty"`
	HistorySent int64     `json:"history_sent"`
	DiskFree    int64     `json:"disk_free"`
	DiskTotal   int64     `json:"disk_total"`
	DiskFull    bool      `json:"disk_full,omitempty"`
	// Unlisted counts the messages of stopped recordings that the member lacks, and that are too many for Holdings.
	// Unless it is 0, a recording that Holdings leaves out may be one of those. It is 0 at cluster format 1.
	Unlisted uint64 `json:"unlisted,omitempty"`
	// Written counts the bytes that the member has appended since it started. Unlike Bytes, no purge lowers it.
	Written int64 `json:"written,omitempty"`
	// Uncommitted is about how many of its bytes are not known to be committed.
	Uncommitted int64 `json:"uncommitted,omitempty"`
	// Inodes is 0 on a filesystem that does not count them. OutOfInodes comes with DiskFull, and says why.
	FreeInodes  int64 `json:"free_inodes,omitempty"`
	Inodes      int64 `json:"inodes,omitempty"`
	OutOfInodes bool  `json:"out_of_inodes,omitempty"`
	// Losses are those that the catalog has yet to note.
	Losses []FoundLoss `json:"losses,omitempty"`
	// Troubles are what keeps failing in the background. Each goes after the member's name in a sentence.
	Troubles []string `json:"troubles,omitempty"`
}

// Holding returns what the report says of one recording, if it lists it.
func (r PlaneReport) Holding(id catalog.RecordingID) (Holding, bool) {
	byRecording := func(h Holding, id catalog.RecordingID) int { return cmp.Compare(h.Recording, id) }
	if at, listed := slices.BinarySearchFunc(r.Holdings, id, byRecording); listed {
		return r.Holdings[at], true
	}
	return Holding{}, false
}

// Current reports whether the member holds every recording, and follows every active one in good time.
func (r PlaneReport) Current() bool {
	for _, h := range r.Holdings {
		if !h.Current || h.Damaged() {
			return false
		}
	}
	return r.Following && r.Behind == 0 && r.Unlisted == 0
}

// Settling reports whether the member is only a moment from being current and trusted, as it is
// just after a recording has started or stopped.
func (r PlaneReport) Settling() bool {
	const briefSeconds = 0.2
	longCatchUp := r.CatchUp != nil && r.CatchUp.Seconds > briefSeconds
	settled := r.Following
	for _, h := range r.Holdings {
		if h.Damaged() || h.Replaying && longCatchUp {
			return false
		}
		if !h.Current || h.Suspect {
			settled = false
		}
	}
	return !settled
}

// Holding is what a member has of one recording.
type Holding struct {
	Recording catalog.RecordingID `json:"recording"`
	Start     batch.Position      `json:"start"`
	Held      batch.Position      `json:"held"`
	Commit    batch.Position      `json:"commit"`
	Bytes     int64               `json:"bytes"`
	// Suspect means that the member may have lost messages that it acknowledged.
	Suspect bool `json:"suspect,omitempty"`
	// Unsure comes with Suspect, and softens it: nothing shows a loss, and nothing rules one out.
	Unsure bool             `json:"unsure,omitempty"`
	Damage []batch.Position `json:"damage,omitempty"`
	// Current means live if the recording is active, and whole and synced if it is stopped.
	Current bool `json:"current,omitempty"`
	// Replaying means that the member is known to be far behind.
	Replaying bool `json:"replaying,omitempty"`
}

// Damaged reports whether the member knows of damage in its copy that it has yet to repair.
func (h Holding) Damaged() bool { return len(h.Damage) > 0 }

// Sound reports whether the member is current and trusted, and knows of no damage.
func (h Holding) Sound() bool { return h.Current && !h.Suspect && !h.Damaged() }

// CatchUp describes a replay from a peer that is under way.
type CatchUp struct {
	Source  string  `json:"source"`
	Bytes   int64   `json:"bytes"`
	Seconds float64 `json:"seconds"`
	Error   string  `json:"error,omitempty"`
}

// FoundLoss is a loss that a member has found, and that the catalog may not know of yet. It is the
// body for LossPath. A loss in no recording stands for entries of the catalog itself.
type FoundLoss struct {
	Recording catalog.RecordingID `json:"recording"`
	catalog.Loss
}

// SourceView is what a leader last heard from the source of a replication.
type SourceView struct {
	End     batch.Position `json:"end"`
	Heard   bool           `json:"heard"`
	Live    bool           `json:"live"`
	Problem string         `json:"problem,omitempty"`
	// Newer is a later recording of the source's channel, of which there is no copy here.
	Newer catalog.RecordingID `json:"newer,omitempty"`
}

// SourceViews answers SourceViewsPath, with a view for the id of each running replication.
type SourceViews map[catalog.Index]SourceView

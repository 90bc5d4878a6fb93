package api

import (
	"encoding/binary"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
)

// The paths at which a standby's leader reaches its source, and at which the member that supplies it asks its own leader.
const (
	SupplyPath       = "/v1/streams/standby"
	StandbyLeasePath = StandbyPath + "/lease"
	YieldPath        = StandbyPath + "/yield"
	StandingPath     = StandbyPath + "/standing"

	MomentPath = PeerPrefix + "moment"
)

// StandbyLease is the body for StandbyLeasePath. The answer is a Leased.
type StandbyLease struct {
	Standby catalog.Partner `json:"standby"`
	// Copied says how far it has got in some chains.
	Copied []catalog.End `json:"copied,omitempty"`
}

// SiteStanding is the answer at StandingPath, and to a catalog.Yield.
type SiteStanding struct {
	catalog.Standing
	Partner  catalog.Partner  `json:"partner,omitzero"`
	Promoted catalog.Promoted `json:"promoted,omitzero"`
}

// AskMoment is the call at MomentPath.
type AskMoment struct {
	// Confirm has the leader make sure that it still leads.
	Confirm bool `json:"confirm,omitempty"`
}

// Moment is how far a whole cluster had got at one time.
type Moment struct {
	Time          batch.Time          `json:"time"`
	Index         catalog.Index       `json:"index"`
	NewestSpan    batch.SpanID        `json:"newest_span"`
	LastRecording catalog.RecordingID `json:"last_recording"`
	// Commits has the active recordings.
	Commits Ends `json:"commits,omitempty"`
	// Final means that the cluster is fenced, and that no recording will get another message.
	Final bool `json:"final,omitempty"`
}

// Ends is a list of recordings and positions, as uvarints. A moment has one for each of thousands of recordings, up to
// two hundred times a second, which JSON's numbers would make dear.
type Ends []byte

// With returns the list with one more.
func (e Ends) With(end catalog.End) Ends {
	return binary.AppendUvarint(binary.AppendUvarint(e, uint64(end.Recording)), uint64(end.At))
}

// Read returns the list.
func (e Ends) Read() (ends []catalog.End, err error) {
	for len(e) > 0 {
		id, idSize := binary.Uvarint(e)
		at, atSize := binary.Uvarint(e[max(idSize, 0):])
		if idSize <= 0 || atSize <= 0 {
			return nil, fault.New(fault.Invalid, "a list of positions is malformed")
		}
		ends = append(ends, catalog.End{Recording: catalog.RecordingID(id), At: batch.Position(at)})
		e = e[idSize+atSize:]
	}
	return ends, nil
}

package bootstrap

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/url"
	"slices"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/ledger"
	"github.com/tapedeck/tapedeck/cluster/internal/peer"
	"github.com/tapedeck/tapedeck/cluster/internal/systemd"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// IntroductionParameter carries an introduction in the query of api.RaftPath, where a member that
// reads only format 1 ignores it.
const IntroductionParameter = "introduction"

// introduction opens each Raft connection, so that neither end votes or stores an entry before the
// other has had the chance to tell that it has gone back in time.
type introduction struct {
	Caller catalog.MemberID `json:"caller"`
	Starts ledger.Starts    `json:"starts"`
	// Yours is the callee's start that the caller's catalog has.
	Yours catalog.Start `json:"yours"`
}

// CheckKnownStart reports whether this directory knows of a start that the cluster has on record.
// If not, the member starts over, so that it finds out what it has missed before Raft runs again.
func (s *Seat) CheckKnownStart(known catalog.Start) bool {
	if !s.lineage.Starts().Lack(known) {
		return true
	}
	s.Log.Warn().Uint64("start", known.Number).
		Msg("the cluster knows of a later start than the data directory does; starting over")
	s.Self.Life.End(cmp.Or(s.lineage.WentBack(known.Number), systemd.ErrStartingOver))
	return false
}

// DialRaft opens a connection for Raft to another member.
func (s *Seat) DialRaft(ctx context.Context, to raftstate.Server) (net.Conn, error) {
	own := introduction{Caller: s.Self.ID(), Starts: s.lineage.Starts(), Yours: s.Store.Applied().Members[to.ID].Start}
	encoded, _ := json.Marshal(own) // plain fields
	query := url.Values{IntroductionParameter: {string(encoded)}}
	conn, err := s.Self.Dialer.Open(ctx, s.Self.Target(to), api.RaftPath+"?"+query.Encode())
	if err == nil {
		return conn.Raw(), nil
	}
	refusal, answered := errors.AsType[*fault.Error](err)
	// A start that was counted during the dial may have reached the callee before the introduction did.
	outdated := !slices.Equal(own.Starts, s.lineage.Starts())
	if answered && refusal.Code == fault.Lost && refusal.Position != nil && !outdated {
		s.CheckKnownStart(catalog.Start{Number: uint64(*refusal.Position)})
	}
	return nil, err
}

// CheckIntroduction refuses a caller that has gone back in time with fault.Lost, and the number of
// the start that it has missed in place of a position.
func (s *Seat) CheckIntroduction(encoded string) error {
	var heard introduction
	if json.Unmarshal([]byte(encoded), &heard) != nil {
		return nil // from a member that reads only format 1, in which no starts are recorded
	}
	if !s.CheckKnownStart(heard.Yours) {
		return peer.ErrStopping
	}
	known := s.Store.Applied().Members[heard.Caller].Start
	if heard.Starts.Lack(known) {
		return fault.New(fault.Lost, "the data directory of %s has gone back in time", heard.Caller.Name()).
			At(batch.Position(known.Number))
	}
	return nil
}

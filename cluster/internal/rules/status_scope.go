package rules

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/tapedeck/tapedeck/cluster/model"
)

// A viewer who is limited to some channels is told only the problems that are known to be fit for it: those about
// its own channels, and a few about the whole cluster. Any other may quote an error that names a recording.

func (s *statusMaker) sees(channel string) bool { return s.in.Sees == nil || s.in.Sees(channel) }

// problem adds a line for those who see every channel, with the command that deals with it if there is one.
func (s *statusMaker) problem(next, format string, args ...any) {
	if s.in.Sees == nil {
		s.problemForAll(next, format, args...)
	}
}

// problemOn is problem for a line that is about one channel, and names no other.
func (s *statusMaker) problemOn(channel, next, format string, args ...any) {
	if s.sees(channel) {
		s.problemForAll(next, format, args...)
	}
}

// problemForAll is problem for a line that cannot name a channel or a recording.
func (s *statusMaker) problemForAll(next, format string, args ...any) {
	s.out.Problems = append(s.out.Problems, fmt.Sprintf(format, args...))
	s.out.Next = cmp.Or(s.out.Next, next)
}

// narrow comes last, since the cluster's health is the same for every viewer.
func (s *statusMaker) narrow() {
	if s.in.Sees == nil {
		return
	}
	s.out.Recordings = slices.DeleteFunc(s.out.Recordings, func(r model.Recording) bool { return !s.sees(r.Channel) })
	s.out.UnlistedRecordings = 0 // to count the viewer's own would take a look at every one
	s.out.Backup = nil
	if s.out.Health != model.Healthy && len(s.out.Problems) == 0 {
		s.problemForAll("", "the cause is shown only to a credential that covers every channel; ask an operator")
	}
}

// Sight says whether a channel exists for a viewer.
type Sight func(channel string) bool

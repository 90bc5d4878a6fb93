//go:build linux

package chaos

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/tests/internal/check"
	"github.com/tapedeck/tapedeck/tests/internal/harness"
	"github.com/tapedeck/tapedeck/tests/internal/workload"
)

// tripsInTrial is how many messages must reach every reader, each sent after the one before had. A
// cluster that moves only between the stalls of a sick member needs far more than harness.Patience for
// them, however quick the machine, and a well one needs a few seconds.
const tripsInTrial = 100

// try begins a round with one sickness on a cluster that is otherwise well. The sickness lasts until
// the producers and the following readers have gone on in spite of it.
func (r *round) try(calls context.Context) {
	sicknesses := slices.DeleteFunc(r.deck(), func(k kind) bool { return k.tried == nil || k.mounts && !mayMount() })
	if len(sicknesses) == 0 {
		return
	}
	k, pulses := workload.Pick(r.random, sicknesses), r.startPulses(calls)
	r.awaitTrips("the first messages", pulses, 1)
	r.status.Store(&sighting{r.cluster.WaitHealthy(), r.Now()})
	r.inject(k, r.site, func(n *node) bool { return k.tried(n.Name == r.status.Load().Leader) })
	sickness := r.active[0].fault
	what := fmt.Sprintf("progress in spite of %s %v, which began under %s", sickness.Kind, sickness.Members, r.status.Load().Leader)
	r.awaitTrips(what, pulses, tripsInTrial)
	r.eventually(what, func() error { return workload.AllTookSince(r.lanes, sickness.Call) })

	r.undoDue(check.Never)
	for _, pulse := range pulses {
		pulse.Stop()
	}
	for _, pulse := range pulses {
		r.await("the readers of a pulse to reach its end", pulse.Wait)
	}
	longest, err := workload.Longest(pulses)
	r.must(err)
	r.t.Logf("%s: the longest pause was %v, of %s", what, longest.Length.Round(time.Millisecond), longest.Client)
	r.total.trials++
}

func onAnyMember(bool) bool       { return true }
func onAFollower(leads bool) bool { return !leads }

func (r *round) startPulses(calls context.Context) (pulses []*workload.Pulse) {
	options := r.keys.Reader
	options.Timeout = outwait
	readers, err := workload.Readers(r.cluster.Addresses(), options)
	r.must(err)
	for _, reader := range readers {
		r.t.Cleanup(reader.Close)
	}
	r.pulseLanes = workload.PulseLanes(calls, r.Journal)
	writer := r.dial(r.keys.Keeper, outwait)
	for _, l := range r.pulseLanes {
		pulse, err := l.StartPulse(writer, readers)
		r.must(err)
		r.followers.Go(pulse.Wait)
		pulses = append(pulses, pulse)
	}
	return pulses
}

func (r *round) awaitTrips(what string, pulses []*workload.Pulse, trips int) {
	deadline := r.Now() + harness.Patience
	for made, since := 0, r.Now(); made < trips; time.Sleep(workload.Beat) {
		r.supervise()
		_, err := workload.Longest(pulses)
		r.must(err)
		err = workload.AllPassed(pulses, since)
		if err == nil {
			made, since = made+1, r.Now()
		} else if r.Now() > deadline {
			r.t.Fatalf("waited %v for %s; after %d of %d messages, %v", harness.Patience, what, made, trips, err)
		}
	}
}

package workload

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/tests/internal/check"
)

// Gateway is the name that a lane's named producers share.
const Gateway = "gateway"

// LocalLimits are for the lanes of a round. One leaves nearly all to the cold store, one its older segments, and one
// keeps its files for the faults of disks to strike.
var LocalLimits = []client.Retention{{LocalAge: time.Second}, {LocalBytes: SegmentSize}, {}}

// PublishOne has the gateway store a message, in a new recording if none is active.
func (l *Lane) PublishOne(c *client.Client) error {
	sent := 0
	justOne := func() bool {
		sent++
		return sent == 1
	}
	return errors.Join(l.Change(c, check.Start, 0, 0), l.Publish(c, Gateway, justOne))
}

// ReadCopies reads each member's copy of the chains that a listing has, each of their days alone, and their cursors.
// Nothing may be changing.
func (l *Lane) ReadCopies(c *client.Client, all []client.Recording, members []string) error {
	chains := chainsOf(all)
	for _, chain := range chains {
		for _, member := range members {
			l.readCopy(c, chain, client.ReplayOptions{AllDays: true, Member: member}, member)
		}
	}
	for _, day := range all {
		if day.Chain != 0 {
			l.readCopy(c, day.ID, client.ReplayOptions{}, "the cluster")
		}
	}
	return l.showCursors(c, chains)
}

func (l *Lane) readCopy(c *client.Client, id client.RecordingID, options client.ReplayOptions, copyOf string) {
	_ = l.read(c, id, options, copyOf, func() {}) // the history has the outcome
}

// chainsOf returns the ids of the chains that some days belong to.
func chainsOf(days []client.Recording) (chains []client.RecordingID) {
	for _, day := range days {
		chains = append(chains, day.ChainID())
	}
	slices.Sort(chains)
	return slices.Compact(chains)
}

// ReadRestored enters the answers of a restored cluster as if the original had given them, so that the checker holds
// it to every promise of the original's. That may not have changed since its backup.
func (l *Lane) ReadRestored(original, restored *client.Client) error {
	all, err := l.List(restored)
	if err != nil {
		return err
	}
	chains := chainsOf(all)
	for _, chain := range chains {
		l.readCopy(restored, chain, client.ReplayOptions{AllDays: true}, "the restored cluster")
	}
	return cmp.Or(l.showCursors(restored, chains), l.checkGatewayGoesOn(original, restored))
}

// checkGatewayGoesOn publishes in the restored cluster. That stays out of the history, since the two part there.
func (l *Lane) checkGatewayGoesOn(original, restored *client.Client) error {
	day, err := original.Describe(l.Calls, l.Recording())
	if err != nil {
		return err
	}
	options := client.PublisherOptions{Name: Gateway}
	before, err := original.Publisher(l.Calls, day.ID, options)
	if err != nil {
		return err
	}
	defer before.Close(l.Calls)
	after, err := restored.Publisher(l.Calls, day.ID, options)
	if err != nil {
		return err
	}
	defer after.Close(l.Calls)

	number := after.Next()
	position, err := after.Publish(l.Calls, []byte("after the restore"))
	if err == nil && (number != before.Next() || position != day.End) {
		return fmt.Errorf("the restored %s goes on with number %d at position %d, and not with %d at %d",
			l.Channel, number, position, before.Next(), day.End)
	}
	return err
}

package cluster_test

import (
	"fmt"
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/clustertest"
)

// elsewhere returns the same channel in a new cluster, which does not have it yet.
func (o *orders) elsewhere(members int) *orders {
	other := clustertest.Start(o.t, clustertest.Options{Members: members})
	other.WaitHealthy()
	return &orders{t: o.t, ctx: o.ctx, cluster: other, client: other.Client()}
}

func (o *orders) copyFrom(source *orders, options client.ReplicateOptions) client.Recording {
	o.t.Helper()
	options.Source = source.cluster.Addresses()
	if options.Recording == 0 {
		options.Channel = "orders"
	}
	return o.change(o.client.Replicate(o.ctx, options))
}

func (o *orders) awaitShapeOf(source *orders) {
	o.t.Helper()
	want := source.shape()
	o.await("the copy to have "+want, func() bool { return o.shape() == want })
}

func (o *orders) replications() string {
	o.t.Helper()
	copies, err := o.client.Replications(o.ctx)
	o.ok(err)
	var states []client.ReplicationState
	for _, r := range copies {
		states = append(states, r.Replication.State)
	}
	return fmt.Sprint(states)
}

func TestACopyOfANameHasTheSourcesDaysAndCanRestoreThem(t *testing.T) {
	t.Parallel()
	source := newOrders(t, 1)
	source.writeDays(1, 0, 3, 0, 2, 0)
	source.ok(source.client.Purge(source.ctx, source.days[0]))
	backup := source.elsewhere(1)
	backup.copyFrom(source, client.ReplicateOptions{})
	backup.want("the first copy", backup.shape(), source.shape())

	source.writeDays(1, 2)
	source.write(1)
	backup.copyFrom(source, client.ReplicateOptions{Until: new(client.Position(8))})
	backup.want("up to a position", backup.read("orders", client.ReplayOptions{}), "1-8")
	newest := backup.copyFrom(source, client.ReplicateOptions{})
	backup.want("carried on", backup.shape(), source.shape())
	backup.want("its replications", backup.replications(), "[synced]")
	since := source.take(source.open("orders", client.ReplayOptions{}), 5)[4]
	backup.want("by the source's times", backup.read("orders", client.ReplayOptions{Since: since}), "5-10")

	// The backup takes over for some days, with the same producer, and the original then gets those.
	source.change(source.client.Stop(source.ctx, source.today()))
	backup.days, backup.end = []client.RecordingID{newest.ID}, source.end
	backup.change(backup.client.Extend(backup.ctx, newest.ID))
	backup.writeDays(0, 2)
	backup.write(1)
	restored := source.copyFrom(backup, client.ReplicateOptions{})
	source.want("restored", source.shape(), backup.shape())
	source.want("into", idOf(restored.ChainID()), idOf(source.days[0]))
	source.want("its messages", source.read("orders", client.ReplayOptions{}), "1-13")
}

func TestACopyOfAnIDIsThatDayAlone(t *testing.T) {
	t.Parallel()
	source := newOrders(t, 1)
	source.writeDays(1)
	source.write(2)
	backup := source.elsewhere(1)
	backup.copyFrom(source, client.ReplicateOptions{Recording: source.today(), Follow: true})
	source.writeDays(1, 5)
	backup.await("the copy to end", func() bool { return backup.replications() == "[synced]" })
	backup.want("the copy", backup.shape(), "[1-4]")
}

func TestAFollowingCopyRollsWithItsSourceThroughFailures(t *testing.T) {
	t.Parallel()
	source := newOrders(t, 1)
	source.writeDays(2, 0)
	backup := source.elsewhere(3)
	first := backup.copyFrom(source, client.ReplicateOptions{Follow: true, ThroughStops: true})
	source.writeDays(1, 0)
	backup.awaitShapeOf(source)

	leader := backup.cluster.Leader()
	source.writeDays(2)
	leader.Kill()
	source.writeDays(0, 3)
	source.cluster.Members()[0].Stop()
	source.cluster.Members()[0].Restart()
	source.change(source.client.Stop(source.ctx, source.today()))
	source.change(source.client.Extend(source.ctx, source.today()))
	backup.copyFrom(source, client.ReplicateOptions{Follow: true}) // asking again makes no second copy
	source.writeDays(1)
	backup.awaitShapeOf(source)
	backup.want("the messages", backup.read("orders", client.ReplayOptions{}), "0-9")
	leases := func() int { return len(source.change(source.client.Describe(source.ctx, source.today())).Leases) }
	source.want("leases on the newest day", fmt.Sprint(leases()), "1")

	stopped := backup.change(backup.client.StopReplication(backup.ctx, first.ID))
	backup.want("stopped by its first day's id", string(stopped.Replication.State), "stopped")
	source.await("the lease to end", func() bool { return leases() == 0 })
}

func TestACopyGoesOnPastPurgedDaysOnlyIfItHasThem(t *testing.T) {
	t.Parallel()
	source := newOrders(t, 1)
	source.writeDays(1)
	source.write(2)
	backup := source.elsewhere(1)
	backup.copyFrom(source, client.ReplicateOptions{})
	source.writeDays(0, 2)
	for _, day := range source.days[:2] {
		source.ok(source.client.Purge(source.ctx, day))
	}
	backup.copyFrom(source, client.ReplicateOptions{})
	backup.want("the copy", backup.shape(), "[0-1 1-3 3-5 5-5]")

	source.writeDays(1, 1)
	for _, day := range source.days[2:4] {
		source.ok(source.client.Purge(source.ctx, day))
	}
	_, err := backup.client.Replicate(backup.ctx,
		client.ReplicateOptions{Source: source.cluster.Addresses(), Channel: "orders"})
	backup.want("a gap", tellFailure(err), "purged@6")
}

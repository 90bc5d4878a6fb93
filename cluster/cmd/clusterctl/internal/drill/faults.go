package drill

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/cmd/clusterctl/internal/scratch"
	"github.com/tapedeck/tapedeck/cluster/internal/wait"
	"github.com/tapedeck/tapedeck/consensus/raftstate"
)

// Fault is how a drill takes the leader away.
type Fault string

// Only Handover is for a running cluster.
const (
	Handover  Fault = "handover"
	Kill      Fault = "kill"
	Freeze    Fault = "freeze"
	Partition Fault = "partition"
	SlowDisk  Fault = "slow-disk"
	DeafPort  Fault = "deaf-port"
	Replace   Fault = "replace"
	PowerLoss Fault = "power-loss"
	SiteLoss  Fault = "site-loss"
)

// Failovers lists the faults that a failover drill offers.
var Failovers = []Fault{Kill, Freeze, Partition, SlowDisk, DeafPort, Handover}

// stallMemory is how long a member holds a stall against its own disk, as rules.DiskHistory does. A round that
// began sooner after the last would drill two bad disks, and not one.
const stallMemory = 10 * time.Second

// repair undoes a fault, as an operator or time would.
type repair func(context.Context) error

// depose strikes a scratch cluster's leader, and repairs it only once the others are serving without it.
func (d *drill) depose(ctx context.Context, number int, round *Round) error {
	if d.fault == SlowDisk && number > 1 && !wait.Sleep(ctx, stallMemory) {
		return context.Cause(ctx)
	}
	victim, term, err := d.findLeader(ctx)
	if err != nil {
		return err
	}
	round.OldLeader = victim.Name
	undo, err := d.strike(victim, number, round)
	if err != nil {
		return err
	}
	round.NewLeader, err = d.awaitSuccessor(ctx, victim, term)
	if err == nil {
		err = d.awaitService(ctx, round)
	}
	if err == nil {
		err = d.probe.Advance(ctx, stretch)
	}
	// Even a round that has failed is repaired, so that every member can be read back.
	return errors.Join(err, undo(ctx))
}

// findLeader has the leader confirm that it still is, since the fault must not hit a follower.
func (d *drill) findLeader(ctx context.Context) (leader *scratch.Member, term raftstate.Term, err error) {
	err = d.await(ctx, "a steady leader", func(ctx context.Context) error {
		if err := d.awaitHealth(ctx); err != nil {
			return err
		}
		leader = d.local.Member(d.status.Leader)
		hello, err := leader.Hello(ctx, 0)
		term = hello.Term
		if err == nil && hello.Leader != hello.Member {
			return fmt.Errorf("%s no longer leads", leader.Name)
		}
		return err
	})
	return leader, term, err
}

func (d *drill) awaitSuccessor(
	ctx context.Context, victim *scratch.Member, term raftstate.Term,
) (name string, err error) {
	members := d.local.Members()
	witness := members[slices.IndexFunc(members, func(m *scratch.Member) bool { return m != victim })]
	err = d.await(ctx, "a new leader", func(ctx context.Context) error {
		hello, err := witness.Hello(ctx, term)
		if err != nil {
			return err
		}
		leader := hello.Leader.Name()
		if hello.Term <= term || leader == "" || leader == victim.Name {
			return fmt.Errorf("%s knows of no successor to %s", witness.Name, victim.Name)
		}
		name = leader
		return nil
	})
	return name, err
}

func (d *drill) strike(victim *scratch.Member, number int, round *Round) (repair, error) {
	switch d.fault {
	case Kill:
		return kill(victim, round)
	case Freeze:
		return freeze(victim, round)
	case Partition:
		// A leader that clients still reach must not acknowledge, and one that they do not must be given up on.
		return d.cutOff(scratch.Partition{Member: victim.Name, FromClients: number%2 == 0}, round)
	case SlowDisk:
		return stallDisk(victim, round)
	case DeafPort:
		return d.deafen(victim, round)
	case Replace:
		return d.destroy(victim, round)
	case PowerLoss:
		return d.cutPower(victim, round)
	}
	return nil, fmt.Errorf("there is no fault %q", d.fault)
}

func kill(victim *scratch.Member, round *Round) (repair, error) {
	round.begin("killed %s with SIGKILL", victim.Name)
	victim.Kill()
	return func(context.Context) error {
		round.note(stepRepair, "restarted %s", victim.Name)
		return victim.Start()
	}, nil
}

func freeze(victim *scratch.Member, round *Round) (repair, error) {
	round.begin("froze %s with SIGSTOP", victim.Name)
	return func(context.Context) error {
		round.note(stepRepair, "woke %s", victim.Name)
		return victim.Thaw()
	}, victim.Freeze()
}

func (d *drill) cutOff(partition scratch.Partition, round *Round) (repair, error) {
	from := "the other members"
	if partition.FromClients {
		from += " and the producer"
	}
	round.begin("cut %s off from %s", partition.Member, from)
	d.local.Cut(partition)
	return func(context.Context) error {
		round.note(stepRepair, "reconnected %s", partition.Member)
		d.local.Heal()
		return nil
	}, nil
}

func stallDisk(victim *scratch.Member, round *Round) (repair, error) {
	round.begin("made the disk of %s stall for %v, over and over", victim.Name, scratch.StallFor)
	return func(context.Context) error {
		round.note(stepRepair, "mended the disk of %s", victim.Name)
		return victim.MendDisk()
	}, victim.StallDisk()
}

func (d *drill) deafen(victim *scratch.Member, round *Round) (repair, error) {
	round.begin("made the port of %s deaf, while its own calls work", victim.Name)
	d.local.Cut(scratch.Partition{Member: victim.Name, FromClients: true, OnlyItsPort: true})
	return func(context.Context) error {
		round.note(stepRepair, "let the port of %s hear again", victim.Name)
		d.local.Heal()
		return nil
	}, nil
}

func (d *drill) destroy(victim *scratch.Member, round *Round) (repair, error) {
	round.begin("killed %s and deleted its data", victim.Name)
	return func(ctx context.Context) error {
		heir, err := d.local.Join(victim.Name)
		if err != nil {
			return err
		}
		round.note(stepRepair, "started %s with --replace %s", heir.Name, victim.Name)
		return d.awaitStatus(ctx, heir.Name+" to take the seat", func(status client.Status) bool {
			return slices.Contains(voters(status), heir.Name) && member(status, victim.Name).Name == ""
		})
	}, d.local.Destroy(victim)
}

func (d *drill) cutPower(victim *scratch.Member, round *Round) (repair, error) {
	round.begin("cut the power of %s", victim.Name)
	// A machine without power does not close its connections.
	d.local.Cut(scratch.Partition{Member: victim.Name, FromClients: true})
	_, acknowledged := d.probe.Acknowledged()
	dropped, err := victim.LosePower(d.recording, acknowledged)
	round.Dropped = &dropped
	round.Timeline[0].Detail += fmt.Sprintf(", dropping %s acknowledged bytes (%s messages)",
		humanize.Comma(dropped.AcknowledgedBytes), humanize.Comma(int64(dropped.AcknowledgedMessages)))
	return func(ctx context.Context) error {
		// It starts while still cut off, or it would heal too quickly for anyone to see it suspect.
		defer d.local.Heal()
		round.note(stepRepair, "restarted %s, still cut off", victim.Name)
		if err := victim.Start(); err != nil {
			return err
		}
		err := d.await(ctx, victim.Name+" to call itself suspect", func(ctx context.Context) error {
			status, err := victim.Status(ctx)
			if state := member(status, victim.Name).State; err == nil && state != client.MemberSuspect {
				return fmt.Errorf("it says that it is %s", state)
			}
			return err
		})
		if err == nil {
			round.note(stepSuspect, "%s calls itself suspect; reconnected it", victim.Name)
		}
		return err
	}, err
}

// member returns the zero value if there is none of that name.
func member(status client.Status, name string) client.Member {
	if at := slices.IndexFunc(status.Members, func(m client.Member) bool { return m.Name == name }); at >= 0 {
		return status.Members[at]
	}
	return client.Member{}
}

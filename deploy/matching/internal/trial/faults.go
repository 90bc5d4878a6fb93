package trial

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/deploy/matching/internal/market"
)

func (t *trial) killLeader() error {
	before, err := t.awaitHealthy("")
	if err != nil {
		return err
	}
	t.deadMember = before.Leader
	t.members[slices.IndexFunc(t.members, func(p *process) bool { return p.name == t.deadMember })].kill()
	t.sayf("killed the leader, %s", t.deadMember)
	if err := t.rollDay(); err != nil {
		return err
	}
	return t.await("a new leader", func() bool {
		status, err := t.client.Status(t.ctx)
		if err != nil || status.Health == client.Unavailable || status.Leader == t.deadMember {
			return false
		}
		t.sayf("%s leads", status.Leader)
		return true
	}, 0)
}

func (t *trial) freezeEngine() error {
	frozen, err := t.awaitActive()
	if err != nil {
		return err
	}
	frozen.freeze()
	t.sayf("froze the active engine, %s", frozen.name)
	if err := t.rollDay(); err != nil {
		return err
	}
	if err := t.awaitTakeover(); err != nil {
		return err
	}
	frozen.thaw()
	if err := t.await(frozen.name+" to stand by", func() bool { return !frozen.active() }, 0); err != nil {
		return err
	}
	t.sayf("%s woke, was refused, and stands by", frozen.name)
	return nil
}

func (t *trial) killEngine() error {
	active, err := t.awaitActive()
	if err != nil {
		return err
	}
	active.kill()
	t.sayf("killed the active engine, %s", active.name)
	return t.awaitTakeover()
}

func (t *trial) awaitTakeover() error {
	active, err := t.awaitActive()
	if err == nil {
		t.sayf("%s took over, from trade %s", active.name, commas(active.last(market.Active).At))
	}
	return err
}

func (t *trial) killGateway() error {
	t.gateways[0].kill()
	if err := t.rollDay(); err != nil {
		return err
	}
	restarted, err := t.startGateway(t.gateways[0].name)
	if err == nil {
		t.sayf("killed and restarted the gateway %s, which carries on from its order %s", restarted.name, commas(restarted.last(market.Started).At))
	}
	return err
}

func (t *trial) replaceMember() error {
	others := strings.Join(t.addresses, ",")
	if _, err := t.freeAddress(); err != nil {
		return err
	}
	if err := t.startMember("--join", others, "--replace", t.deadMember); err != nil {
		return err
	}
	if _, err := t.awaitHealthy(t.deadMember); err != nil {
		return err
	}
	t.sayf("n4 has replaced %s, and the cluster is healthy", t.deadMember)
	saved := func() bool {
		return slices.ContainsFunc(t.engines, func(p *process) bool { return p.said(market.Snapshot) })
	}
	if err := t.await("a snapshot", saved, 0); err != nil {
		return err
	}
	engine, err := t.startEngine()
	if err != nil {
		return err
	}
	from := engine.last(market.Started).At
	if from == 0 {
		return fmt.Errorf("%s found no snapshot, although one was saved", engine.name)
	}
	t.sayf("%s started beside n4, from the snapshot at order %s", engine.name, commas(from))
	// Once a file has run out, there is no live order to merge at.
	merged := func() bool { return engine.said(market.Live) || alive(t.gateways)[0].said(market.Finished) }
	if err := t.await(engine.name+" to merge into the live stream; if the engines cannot keep up, lower --rate or raise --duration", merged, t.Duration); err != nil {
		return err
	}
	if engine.said(market.Live) {
		t.sayf("%s merged into the live stream at order %s", engine.name, commas(engine.last(market.Live).At))
	}
	return nil
}

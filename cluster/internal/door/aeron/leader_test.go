package aeron_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster"
	native "github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/control"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/frame"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/udp"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func TestALeaderThatCannotReceiveSaysSoToClientsAndInStatus(t *testing.T) {
	t.Parallel()
	taken := listen(t).Address().Port()
	for cause, spoil := range map[string]func(*cluster.Config){
		"it has no Aeron door":      func(c *cluster.Config) { c.AeronListen = "" },
		"every port of aeron_ports": func(c *cluster.Config) { c.AeronPorts = fmt.Sprintf("%d-%[1]d", taken) },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			able, unable := newMember(t), newMember(t)
			spoil(&unable.config)
			operator := startTogether(t, able, unable)
			lead := func(m *member) {
				eventually(t, m.config.Name+" to lead", func() bool {
					_, err := operator.TransferLeader(patient(t), m.config.Name)
					return err == nil
				})
			}
			awaitStatus := func(health model.Health, complains bool) {
				eventually(t, "a status that is "+string(health), func() bool {
					status, err := operator.Status(patient(t))
					return err == nil && status.Health == health && complains == slices.ContainsFunc(status.Problems,
						func(problem string) bool { return strings.Contains(problem, "1 stands still: "+cause) })
				})
			}

			lead(able)
			c, socket := connect(t, able.aeron, ""), listen(t)
			publisher := must(socket.Send(udp.SenderConfig{
				Stream:   frame.Stream{SessionID: 1, StreamID: dataStream},
				Geometry: catalog.Geometry{TermLength: 256 << 10, MTU: 1408},
				Mode:     udp.Dynamic, Timeout: patience,
			}))
			c.ask(control.StartRecording, on(fmt.Sprintf("aeron:udp?control=%v|gtag=7", socket.Address())))
			start := c.correlation
			recorded := tape{id: c.signal(control.SignalStart).Recording, publisher: publisher}
			c.publish(recorded, "one")

			lead(unable)
			late := expect[*control.Response](t, c.responses)
			wantRefusal(t, late.Err(), control.Generic, "while n2 leads: "+cause)
			if late.Correlation != start {
				t.Errorf("the error is about request %d, not %d", late.Correlation, start)
			}
			awaitStatus(model.Degraded, true)

			lead(able)
			c.publish(recorded, "two")
			awaitStatus(model.Healthy, false)
		})
	}
}

// startTogether founds a cluster, and returns a client of it.
func startTogether(t *testing.T, members ...*member) *native.Client {
	var peers []cluster.Peer
	for i, m := range members {
		m.config.Name = fmt.Sprintf("n%d", i+1)
		m.config.Listen = next(m.aeron).String() // freePair keeps other tests from that number
		m.config.ElectionTimeout = 2 * time.Second
		peers = append(peers, cluster.Peer{Name: m.config.Name, Address: m.config.Listen})
	}
	for _, m := range members {
		m.config.Peers = peers
		m.launch()
	}
	operator := must(native.New([]string{peers[0].Address}, native.Options{}))
	t.Cleanup(operator.Close)
	return operator
}

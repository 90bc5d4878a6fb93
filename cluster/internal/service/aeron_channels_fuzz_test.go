package service

import (
	"testing"

	"github.com/tapedeck/tapedeck/cluster/client"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
	"github.com/tapedeck/tapedeck/cluster/internal/rules"
)

func FuzzNameOfAeronChannel(f *testing.F) {
	for _, channel := range []string{
		"aeron:udp?control=10.0.0.1:9000|control-mode=dynamic|alias=orders", "aeron:udp?endpoint=[::1]:9000|alias=7",
		"aeron:udp?endpoint=host:1|alias=" + api.SnapshotChannel(1, "book"), "aeron:ipc",
	} {
		f.Add(channel)
	}
	f.Fuzz(func(t *testing.T, channel string) {
		const maxSize = 200
		name := nameOfAeronChannel(channel, maxSize)
		id, err := client.Name{Text: name}.ID()
		_, _, ofSnapshots := api.ParseSnapshotChannel(name)
		if id != 0 || err != nil || ofSnapshots || rules.CheckChannel(name, maxSize) != nil {
			t.Errorf("%q is named %q", channel, name)
		}
	})
}

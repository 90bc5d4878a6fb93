package rules

import (
	"strings"
	"testing"

	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/cluster/internal/aeron/uri"
	"github.com/tapedeck/tapedeck/cluster/model"
)

func TestAeronName(t *testing.T) {
	const unicast = "aeron:udp?endpoint=host:1"
	for channel, want := range map[string]string{
		unicast:                                                "aeron:host:1",
		unicast + "|control=c:2":                               "aeron:c:2",
		unicast + "|alias=orders":                              "orders",
		unicast + "|alias=17":                                  "aeron:host:1",
		unicast + "|alias=tapedeck.snapshot/1/x":               "aeron:host:1",
		unicast + "|alias=" + strings.Repeat("x", 41):          "aeron:host:1",
		"aeron:udp?endpoint=" + strings.Repeat("x", 41) + ":1": "aeron",
		"aeron:ipc":                                            "aeron",
	} {
		if got := AeronName(channel, 40); got != want {
			t.Errorf("%s is named %q, want %q", channel, got, want)
		}
	}
}

func TestFragility(t *testing.T) {
	const dynamic = "aeron:udp?control=app:1|control-mode=dynamic"
	for text, want := range map[string]string{
		"aeron:udp?endpoint=n1:1":         "pauses",
		dynamic + "|gtag=7|endpoint=n1:1": "ties it",
		dynamic + "|gtag=7|ssc=true":      "ssc",
		dynamic:                           "group tag",
		dynamic + "|gtag=7":               "",
	} {
		channel, err := uri.Parse(text)
		if got := Fragility(channel); err != nil || !strings.Contains(got, want) || (got == "") != (want == "") {
			t.Errorf("%s gave %q, %v", text, got, err)
		}
	}
}

func TestACopyTakesPaddingOnlyAfterTheMessageBeforeIt(t *testing.T) {
	theirs := model.Recording{End: 10, Aeron: &model.Aeron{TermLength: 1 << 16, MTU: 1408, End: 4096}}
	ours := &catalog.Recording{Aeron: &catalog.Aeron{Geometry: theirs.Aeron.Geometry()}}
	for commit, takes := range map[catalog.Mark]bool{
		{Position: 9, Byte: 1024}:  false,
		{Position: 10, Byte: 2048}: true,
		{Position: 10, Byte: 4096}: false,
		{Position: 11, Byte: 8192}: false,
	} {
		entry := AeronForCopy(ours, commit, theirs)
		if (entry != nil) != takes || takes && entry.Tail != (catalog.Mark{Position: 10, Byte: 4096}) {
			t.Errorf("at %+v the copy takes %+v", commit, entry)
		}
	}
}

package rules

import "testing"

func TestConnectionsFitTheFileLimit(t *testing.T) {
	for _, test := range []struct {
		name                     string
		limit                    int
		seated                   Seated
		publisher, reader, other bool
		idle                     int
	}{
		{"an empty member", 1024, Seated{}, true, true, true, 640},
		{"a reader needs a file too", 1024, Seated{All: 479}, true, false, true, 161},
		{"streams leave room for requests", 1024, Seated{All: 480}, false, false, true, 160},
		{"one host leaves room for others", 1024, Seated{All: 440, Host: 440}, false, false, true, 200},
		{"requests leave room for new sockets", 1024, Seated{All: 560, Requests: 80}, false, false, false, 80},
		{"a member whose limit was lowered can be operated", 1024, Seated{All: 3000}, false, false, true, 80},
		{"the default settings fit", 32768, Seated{All: 3 * 4096, Host: 4096}, true, true, true, 8192},
		{"a tiny limit still serves a few", 64, Seated{}, true, true, true, 16},
	} {
		t.Run(test.name, func(t *testing.T) {
			share := ShareOfClients(test.limit)
			got := [...]bool{
				share.Admits(ForPublishing, test.seated),
				share.Admits(ForReading, test.seated),
				share.Admits(ForRequest, test.seated),
			}
			if got != [...]bool{test.publisher, test.reader, test.other} || share.Idle(test.seated) != test.idle {
				t.Errorf("admitted %v, with %d idle sockets", got, share.Idle(test.seated))
			}
		})
	}
}

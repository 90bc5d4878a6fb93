package wire

import (
	"errors"
	"slices"
	"testing"

	"github.com/tapedeck/tapedeck/archive/batch"
	"github.com/tapedeck/tapedeck/archive/catalog"
	"github.com/tapedeck/tapedeck/archive/fault"
	"github.com/tapedeck/tapedeck/cluster/internal/api"
)

func FuzzSupplyFrames(f *testing.F) {
	var builder batch.Builder
	builder.Reset(nil)
	builder.Add([]byte("an order"))
	one := Copy{Recording: 300, Batch: builder.Finish(1, 0)}
	f.Add(one.AppendTo(one.AppendTo(nil)))
	f.Add([]byte(api.Ends{}.With(catalog.End{Recording: 2, At: HeldUp}).With(catalog.End{At: 7})))
	f.Add([]byte(`{"begun":3,"behind":9,"age":5,"withheld":[{"recording":1,"at":2}],"echo":4}`))
	f.Fuzz(func(t *testing.T, payload []byte) {
		copies, err := ParseCopies(nil, payload)
		if err != nil && !errors.Is(err, fault.Invalid) && !errors.Is(err, fault.Damaged) {
			t.Fatal(err)
		}
		var frame []byte
		for _, c := range copies {
			frame = c.AppendTo(frame)
		}
		sameCopy := func(a, b Copy) bool { return a.Recording == b.Recording && slices.Equal(a.Batch, b.Batch) }
		if again, err := ParseCopies(nil, frame); err != nil || !slices.EqualFunc(again, copies, sameCopy) {
			t.Fatalf("%d copies come back as %d, with %v", len(copies), len(again), err)
		}

		ends, err := api.Ends(payload).Read()
		if err != nil && !errors.Is(err, fault.Invalid) {
			t.Fatal(err)
		}
		var list api.Ends
		for _, end := range ends {
			list = list.With(end)
		}
		if again, err := list.Read(); err != nil || !slices.Equal(again, ends) {
			t.Fatalf("%v comes back as %v, with %v", ends, again, err)
		}

		if _, err := ParseEcho(payload); errors.Is(err, fault.Invalid) != (len(payload) < FieldsSize) {
			t.Fatalf("%d bytes give %v", len(payload), err)
		}
		stable[TurnEnded](t, payload)
		stable[SupplyOpen](t, payload)
	})
}

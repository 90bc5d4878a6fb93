package aeron

import (
	"reflect"
	"testing"
)

func FuzzTailChoices(f *testing.F) {
	for _, seed := range []string{"keep", "drop,7=keep,+8=drop", "1=keep,1=drop", "=keep"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		var choices, again TailChoices
		if choices.Set(list) != nil {
			return
		}
		if err := again.Set(choices.String()); err != nil || !reflect.DeepEqual(again, choices) {
			t.Errorf("%q is %+v, and then %+v, %v", list, choices, again, err)
		}
	})
}

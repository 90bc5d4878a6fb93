package durable

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestTimeGoesOnWhileALockIsAwaited(t *testing.T) {
	var m RWMutex
	reading := func() (lock, unlock func()) { return m.RLock, m.RUnlock }
	writing := func() (lock, unlock func()) { return m.Lock, m.Unlock }
	for name, test := range map[string]struct {
		first, second func() (lock, unlock func())
		waits         time.Duration
	}{
		"two writers":             {writing, writing, time.Second},
		"a reader after a writer": {writing, reading, time.Second},
		"a writer after a reader": {reading, writing, time.Second},
		"two readers":             {reading, reading, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			began := time.Now()
			lock, unlock := test.first()
			lock()
			time.AfterFunc(time.Second, unlock)
			lock, unlock = test.second()
			lock()
			unlock()
			if waited := time.Since(began); waited != test.waits {
				t.Errorf("%s: the second waited %v", name, waited)
			}
			if stack := LongWait(); strings.Contains(stack, t.Name()) != (test.waits > 0) {
				t.Errorf("%s: the long wait is %q", name, stack)
			}
			time.Sleep(2 * time.Second)
		})
	}
}

func TestASecondCallerAwaitsTheOneCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		count := OnceValue(func() int {
			time.Sleep(time.Second)
			calls++
			return calls
		})
		go count()
		synctest.Wait()
		if got := count(); got != 1 {
			t.Errorf("the second caller got %d", got)
		}
		LongWait()
	})
}

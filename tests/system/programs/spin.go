// Spends a fixed amount of work in a goroutine. Go has no .eh_frame, but keeps frame pointers.
package main

import "strconv"

//go:noinline
func inner(n int) int {
	total := 0
	for i := 0; i < n; i++ {
		total += len(strconv.Itoa(i % 100))
	}
	return total
}

//go:noinline
func outer() int {
	return inner(100000000) + 1
}

func main() {
	done := make(chan int)
	go func() { done <- outer() }()
	<-done
}

import java.util.concurrent.CountDownLatch;

/** Usage: Host LIBRARY. Its threads fault on null pointers all the time, also as it ends. */
public class Host {
  static volatile int[] nothing;

  static void fault(CountDownLatch faulted) {
    for (int round = 0; ; round++) {
      try {
        nothing[0] = round;
      } catch (NullPointerException expected) {
        if (round == 100) faulted.countDown();
      }
    }
  }

  public static void main(String[] words) throws Exception {
    System.load(words[0]);
    Runtime.getRuntime().addShutdownHook(new Thread(() -> System.out.println("hook")));
    CountDownLatch faulted = new CountDownLatch(2);
    for (int count = 0; count < 2; count++) {
      Thread thread = new Thread(() -> fault(faulted));
      thread.setDaemon(true);
      thread.start();
    }
    faulted.await();
    System.out.println("child " + new ProcessBuilder("sh", "-c", "exit 4").start().waitFor());
    System.gc();
    System.out.println("ready");
    System.in.read();
    System.exit(3);
  }
}
